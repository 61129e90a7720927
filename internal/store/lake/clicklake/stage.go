package clicklake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"golang.org/x/sync/errgroup"

	"github.com/waybill/waybill/internal/store/lake"
)

type stage struct {
	*snapshot
	dataset lake.Dataset

	// batch fills while sent, the one before, is being inserted.
	batch, sent batch
	inserting   errgroup.Group

	appended uint64
	diff     lake.Diff
	changes  int64 // records that Commit stores
	missing  int64 // those of them that had no row
	// err ends the stage: after a failed insert, nobody knows which rows it has.
	err error
}

// Stage implements lake.Lake.
func (l *Lake) Stage(ctx context.Context, dataset string) (lake.Stage, error) {
	// The owner is there from the start, so that Drop has a fence to raise.
	_, err := l.pg.ExecContext(ctx, `INSERT INTO lake_owners (kind, name) SELECT 'dataset', $1
		WHERE NOT EXISTS (SELECT FROM lake_owners WHERE kind = 'dataset' AND name = $1) ON CONFLICT DO NOTHING`, []byte(dataset))
	if err != nil {
		return nil, inPostgres(err)
	}
	s, err := l.snapshot(ctx, dataset, "")
	if err != nil {
		return nil, err
	}
	state, err := s.records.dataset()
	if err == nil && s.records.Recount {
		state, err = s.recount(ctx, state)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return &stage{snapshot: s, dataset: state}, nil
}

// recount has a dataset that has lost records read in full, which brings them back.
func (s *snapshot) recount(ctx context.Context, state lake.Dataset) (lake.Dataset, error) {
	live, err := s.engine.count(ctx, fmt.Sprintf(`SELECT 1 FROM (%s) WHERE NOT deleted AND hash != %s`,
		s.records.latest("lake_records", "deleted, hash", "true"), erasedHash))
	if err == nil && live != state.Live {
		state.Live, state.Reading = live, state.Unread()
	}
	return state, err
}

func (s *stage) Dataset() lake.Dataset { return s.dataset }

func (s *stage) Append(ctx context.Context, row *lake.Row) error {
	if s.err != nil {
		return s.err
	}
	s.batch.add(row, s.appended)
	s.appended++
	if s.batch.size() >= s.limits.batchBytes {
		s.err = s.send(ctx)
	}
	return s.err
}

// send starts the insert of the batch, once the one before is stored.
func (s *stage) send(ctx context.Context) error {
	if err := s.inserting.Wait(); err != nil || len(s.batch.ids) == 0 {
		return err
	}
	s.sent.reset()
	s.batch, s.sent, s.scratched = s.sent, s.batch, true
	s.inserting.Go(func() error { return s.engine.insert(ctx, "lake_scratch", s.sent.columns(s.pin)...) })
	return nil
}

// flush returns once every appended row is stored.
func (s *stage) flush(ctx context.Context) error {
	if err := s.send(ctx); err != nil {
		return err
	}
	return s.inserting.Wait()
}

func (s *stage) Close() error {
	_ = s.inserting.Wait() // Or its rows would land after the others are dropped.
	return s.snapshot.Close()
}

// The verdicts on IDs that a commit stores a staged row for.
const storesRow = `verdict IN ('restated', 'inserted', 'updated', 'deleted')`

func (s *stage) Changes(ctx context.Context, yield func(*lake.Record) error) error {
	if s.err != nil || s.changes == 0 {
		return s.err
	}
	p := s.pager()
	// changed selects columns of the first changes that meet a condition.
	changed := func(columns, condition string, limit int) string {
		return fmt.Sprintf(`WITH page AS (
				SELECT id, ordinal, verdict FROM %[1]s AND turn = 0 AND (%[2]s OR verdict = 'missing') AND %[3]s ORDER BY id LIMIT %[4]d)
			SELECT id, %[5]s, deleted AS gone FROM %[6]s AND turn = 0 AND (id, ordinal) IN (SELECT id, ordinal FROM page WHERE verdict != 'missing')
			UNION ALL
			SELECT *, true FROM (%[7]s)`,
			s.scratch("verdict"), storesRow, condition, limit, columns, s.scratch("row"),
			s.records.latest("lake_records", columns, "id IN (SELECT id FROM page WHERE verdict = 'missing')"))
	}
	p.fetch = func(condition string) string {
		return `SELECT id, data FROM (` + changed("data", condition, s.limits.pageRows) + `)`
	}
	err := p.walk(ctx, "", func(condition string) string {
		return `SELECT 0 AS turn, 0 AS tick, '' AS entry, id, body, stored, gone AS deleted FROM (` + changed(p.columns(), condition, p.limit) + `)`
	}, func(c *lake.Candidate) error { return yield(&c.Record) })
	if err != nil {
		return err
	}
	return miscount("changes", p.yielded, s.changes)
}

func (s *stage) Commit(ctx context.Context, reading lake.Reading) error {
	if s.err != nil {
		return s.err
	}
	// A second try could meet the fence that the first raised, and would then
	// report that nothing was stored.
	s.err = errors.New("the stage's commit has been tried; start another extract")

	next := lake.Dataset{Seq: s.dataset.Seq, Live: s.dataset.Live + s.diff.Inserted - s.diff.Deleted, Reading: reading}
	if s.changes > 0 {
		next.Seq++
	}
	state, err := json.Marshal(next)
	if err != nil {
		return err
	}
	w := writer{s.pg, s.records.ID, s.records.Fence}
	tick, err := w.claim(ctx)
	if err != nil {
		return err
	}
	receipts, err := s.store(ctx, tick, next.Seq)
	if err != nil {
		return err
	}
	return w.publish(ctx, write{tick: tick, rows: s.changes, receipts: receipts, state: string(state), last: true, recounted: s.records.Recount, pin: s.pin})
}

// storeRows adds a receipt to each block of rows, as the engine cuts an insert
// into parts only between blocks. Receipts of one tick must differ in their IDs.
const storeRows = `INSERT INTO lake_records (owner, tick, seq, id, hash, deleted, data)
	SELECT if(receipt, %[2]d, %[1]d), %[3]d, %[4]d, if(receipt, toString(generateUUIDv4()), id), if(receipt, 0, h), d, if(receipt, '', data)
	FROM (SELECT *, arrayJoin(if(rowNumberInBlock() = 0, [false, true], [false])) AS receipt FROM (%[5]s))`

// store inserts the changes, in shares whose sets fit the engine's memory.
func (s *stage) store(ctx context.Context, tick, seq uint64) (receipts int64, err error) {
	if s.changes == 0 {
		return 0, nil
	}
	owner := s.records.ID
	inShares := func(count int64, rows func(share string) string) error {
		shares := (count + int64(s.limits.setRows) - 1) / int64(s.limits.setRows)
		for i := range shares {
			share := rows(fmt.Sprintf("cityHash64(id) %% %d = %d", shares, i))
			if err := s.engine.exec(ctx, fmt.Sprintf(storeRows, owner, receiptsOf(owner), tick, seq, share)); err != nil {
				return err
			}
		}
		return nil
	}
	err = inShares(s.changes-s.missing, func(share string) string {
		return fmt.Sprintf(`SELECT id, reinterpretAsUInt128(hash) AS h, deleted AS d, data FROM %s AND ordinal IN (SELECT ordinal FROM %s AND %s AND %s)`,
			s.scratch("row"), s.scratch("verdict"), storesRow, share)
	})
	if err != nil {
		return 0, err
	}
	err = inShares(s.missing, func(share string) string {
		return fmt.Sprintf(`SELECT id, hash AS h, true AS d, data FROM lake_records WHERE %s AND (id, tick) IN (SELECT id, ordinal FROM %s AND verdict = 'missing' AND %s)`,
			s.records.published(), s.scratch("verdict"), share)
	})
	if err != nil {
		return 0, err
	}
	var stored int64
	err = s.engine.query(ctx, fmt.Sprintf(`SELECT toInt64(countIf(owner = %[1]d)), toInt64(countIf(owner = %[2]d))
		FROM (SELECT owner FROM lake_records WHERE owner IN (%[1]d, %[2]d) AND tick = %[3]d GROUP BY owner, id)`, owner, receiptsOf(owner), tick),
		func(rows driver.Rows) error { return rows.Scan(&stored, &receipts) })
	if err == nil {
		err = s.check(ctx)
	}
	if err != nil {
		return 0, err
	}
	return receipts, miscount("changes to store", stored, s.changes)
}
