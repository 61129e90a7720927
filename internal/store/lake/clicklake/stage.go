package clicklake

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/waybill/waybill/internal/store/lake"
)

type stage struct {
	*snapshot
	name    string
	dataset lake.Dataset

	// batch fills while sent, the one before, is being inserted.
	batch, sent batch
	inserting   errgroup.Group

	appended uint64
	diff     lake.Diff
	changes  int64 // records that Commit stores
	// err ends the stage: after a failed insert, nobody knows which rows it has.
	err error
}

// Stage implements lake.Lake.
func (l *Lake) Stage(ctx context.Context, dataset string) (lake.Stage, error) {
	s, err := l.snapshot(ctx, dataset, "")
	if err != nil {
		return nil, err
	}
	state, err := s.records.dataset()
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return &stage{snapshot: s, name: dataset, dataset: state}, nil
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
	return s.walk(ctx, "", func(condition string, limit int) string {
		return fmt.Sprintf(`WITH page AS (
				SELECT id, ordinal, verdict FROM %s AND turn = 0 AND (%s OR verdict = 'missing') AND %s ORDER BY id LIMIT %d)
			SELECT 0 AS turn, 0 AS tick, '' AS entry, * FROM (
				SELECT id, data, deleted FROM %s AND turn = 0 AND (id, ordinal) IN (SELECT id, ordinal FROM page WHERE verdict != 'missing')
				UNION ALL
				SELECT id, data, true FROM (%s))`,
			s.scratch("verdict"), storesRow, condition, limit, s.scratch("row"),
			s.records.latest("lake_records", "data", "id IN (SELECT id FROM page WHERE verdict = 'missing')"))
	}, func(c *lake.Candidate) error { return yield(&c.Record) })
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
	// This is a claim, for an owner that may have no row yet.
	w, tick := writer{pg: s.pg, fence: s.records.Fence}, uint64(0)
	err = s.pg.QueryRowContext(ctx, `INSERT INTO lake_owners AS o (kind, name, claimed, claimed_at) VALUES ('dataset', $1, 1, now())
		ON CONFLICT (kind, name) DO UPDATE SET claimed = o.claimed + 1, claimed_at = now() WHERE o.fence = $2
		RETURNING id, claimed`, []byte(s.name), w.fence).Scan(&w.owner, &tick)
	if errors.Is(err, sql.ErrNoRows) {
		return lake.ErrSuperseded
	}
	if err != nil {
		return inPostgres(err)
	}
	if err := s.store(ctx, w.owner, tick, next.Seq); err != nil {
		return err
	}
	return w.publish(ctx, write{tick: tick, rows: s.changes, state: string(state), last: true, pin: s.pin})
}

// store inserts the changes, in shares whose sets fit the engine's memory.
func (s *stage) store(ctx context.Context, owner, tick, seq uint64) error {
	insert := fmt.Sprintf(`INSERT INTO lake_records (owner, tick, seq, id, hash, deleted, data) SELECT %d, %d, %d, id, `, owner, tick, seq)
	inShares := func(count int64, statement func(share string) string) error {
		shares := (count + int64(s.limits.setRows) - 1) / int64(s.limits.setRows)
		for i := range shares {
			if err := s.engine.exec(ctx, insert+statement(fmt.Sprintf("cityHash64(id) %% %d = %d", shares, i))); err != nil {
				return err
			}
		}
		return nil
	}
	err := inShares(s.changes-s.diff.Missing, func(share string) string {
		return fmt.Sprintf(`reinterpretAsUInt128(hash), deleted, data FROM %s AND ordinal IN (SELECT ordinal FROM %s AND %s AND %s)`,
			s.scratch("row"), s.scratch("verdict"), storesRow, share)
	})
	if err != nil {
		return err
	}
	return inShares(s.diff.Missing, func(share string) string {
		return fmt.Sprintf(`hash, true, data FROM lake_records WHERE %s AND (id, tick) IN (SELECT id, ordinal FROM %s AND verdict = 'missing' AND %s)`,
			s.records.published(), s.scratch("verdict"), share)
	})
}
