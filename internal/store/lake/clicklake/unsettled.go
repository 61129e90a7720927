package clicklake

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/waybill/waybill/internal/store/lake"
)

var errStopped = errors.New("the walk was stopped")

// Unsettled merges the marks of the journal, if there are any, with the rows.
func (v *view) Unsettled(ctx context.Context, yield func(*lake.Candidate) error) error {
	var ids []string
	for _, mark := range v.marks.inTurn() {
		if mark.Entry.Unsettled() {
			ids = append(ids, mark.ID)
		}
	}
	var lookupErr error
	next, stop := iter.Pull(func(give func(*lake.Candidate) bool) {
		lookupErr = v.Lookup(ctx, ids, func(c *lake.Candidate) error {
			if !give(c) {
				return errStopped
			}
			return nil
		})
	})
	defer stop()
	mark, _ := next()
	// marksBefore takes nil for the end.
	marksBefore := func(c *lake.Candidate) error {
		for ; mark != nil && (c == nil || byTurn(mark, c) < 0); mark, _ = next() {
			if err := yield(mark); err != nil {
				return err
			}
		}
		return lookupErr
	}
	err := v.unsettledRows(ctx, func(c *lake.Candidate) error {
		if _, marked := v.marks[string(c.ID)]; marked {
			return nil
		}
		if err := marksBefore(c); err != nil {
			return err
		}
		return yield(c)
	})
	if err != nil {
		return err
	}
	return marksBefore(nil)
}

func byTurn(a, b *lake.Candidate) int {
	return cmp.Or(cmp.Compare(a.Entry.FailedAt, b.Entry.FailedAt), bytes.Compare(a.ID, b.ID))
}

// unsettledRows reads only the entries written since the oldest that was unsettled
// last time. If they fill a page, it sorts them once into lake_scratch, so
// that later pages need not find them again.
func (v *view) unsettledRows(ctx context.Context, yield func(*lake.Candidate) error) error {
	if v.entries.Settled >= v.entries.Owing {
		return nil
	}
	recent := fmt.Sprintf("tick > %d", v.entries.Settled)
	everUnsettled := v.among(fmt.Sprintf("SELECT id FROM lake_entries WHERE %s AND %s AND unsettled = true", v.entries.published(), recent))
	unsettled := fmt.Sprintf(`SELECT failed_at AS turn, id, tick, entry FROM (%s) WHERE unsettled`,
		v.entries.latest("lake_entries", "tick, unsettled, failed_at, entry", recent+" AND "+everUnsettled))

	settled := v.entries.Head
	for p, source := v.pager(0, nil), unsettled; ; {
		page, full, err := p.read(ctx, fmt.Sprintf(`WITH page AS (%s ORDER BY turn, id LIMIT %d)
			SELECT turn, tick, id, body, stored, deleted, entry FROM page %s`, source, p.limit, v.joinRecords(p)))
		if err != nil {
			return err
		}
		if err := p.yield(ctx, page, yield); err != nil {
			return err
		}
		for _, row := range page {
			settled = min(settled, row.tick-1)
		}
		if !full {
			if err := p.checkYielded(ctx, "unsettled entries", unsettled); err != nil {
				return err
			}
			return v.noteSettled(ctx, settled)
		}
		if err := v.queue(ctx, unsettled); err != nil {
			return err
		}
		// An insert that failed may have left rows, which the next one repeats.
		last := page[len(page)-1]
		source = fmt.Sprintf(`SELECT DISTINCT turn, id, ordinal AS tick, data AS entry FROM %[1]s AND (turn > %[2]d OR turn = %[2]d AND id > %[3]s)`,
			v.scratch("queue"), last.turn, quote(last.id))
	}
}

func (v *view) queue(ctx context.Context, unsettled string) error {
	if v.queued {
		return nil
	}
	v.scratched = true
	err := v.engine.exec(ctx, fmt.Sprintf(`INSERT INTO lake_scratch (pin, step, turn, id, ordinal, data) SELECT %d, 'queue', * FROM (%s)`, v.pin, unsettled))
	v.queued = err == nil
	return err
}

// noteSettled needs no fence: what it says holds for every later head.
func (v *view) noteSettled(ctx context.Context, tick uint64) error {
	if tick <= v.entries.Settled {
		return nil
	}
	_, err := v.pg.ExecContext(ctx, `UPDATE lake_owners SET settled = $2 WHERE id = $1 AND settled < $2`, v.entries.ID, tick)
	return inPostgres(err)
}
