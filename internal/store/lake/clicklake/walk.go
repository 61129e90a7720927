package clicklake

import (
	"context"
	"fmt"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"golang.org/x/sync/errgroup"

	"github.com/waybill/waybill/internal/store/lake"
)

// pagesAhead is how many walks of one process may hold a second page.
const pagesAhead = 2

// walk yields a result in order of ID.
type walk struct {
	*pager
	// query gives the first rows, up to the pager's limit, whose IDs meet a condition.
	query func(condition string) string
	// versions, unless it is empty, names the rows that the result is made of,
	// after FROM. They say where a page will end. Without that, the engine reads
	// a block of data from every part that lies further on.
	versions string
	// ends are the last IDs of the next pages.
	ends []string
}

// step is a page of a walk.
type step struct {
	rows []pageRow
	more bool
}

func (w *walk) run(ctx context.Context, after string, yield func(*lake.Candidate) error) error {
	// Most walks end in their first page, which therefore takes one query and has none beside it.
	rows, full, err := w.read(ctx, w.query("id > "+quote(after)))
	if err != nil {
		return err
	}
	if err := w.yield(ctx, rows, yield); err != nil || !full {
		return err
	}
	at, err := w.next(ctx, rows)
	for err == nil && at.more {
		at, err = w.pass(ctx, at.rows, yield)
	}
	if err != nil {
		return err
	}
	return w.yield(ctx, at.rows, yield)
}

// pass yields a page and returns the next, which it reads meanwhile if it may.
func (w *walk) pass(ctx context.Context, rows []pageRow, yield func(*lake.Candidate) error) (next step, err error) {
	if !w.ahead.TryAcquire(1) {
		if err := w.yield(ctx, rows, yield); err != nil {
			return step{}, err
		}
		return w.next(ctx, rows)
	}
	defer w.ahead.Release(1)
	ctx, cancel := context.WithCancel(ctx)
	var reading errgroup.Group
	defer func() { cancel(); _ = reading.Wait() }()
	var ahead step
	reading.Go(func() (err error) {
		ahead, err = w.next(ctx, rows)
		return err
	})
	if err := w.yield(ctx, rows, yield); err != nil {
		return step{}, err
	}
	err = reading.Wait()
	return ahead, err
}

// next reads the page that follows another.
func (w *walk) next(ctx context.Context, before []pageRow) (step, error) {
	after := before[len(before)-1].id
	for len(w.ends) > 0 && w.ends[0] <= after {
		w.ends = w.ends[1:]
	}
	condition := "id > " + quote(after)
	if len(w.ends) == 0 && w.versions != "" {
		if err := w.findEnds(ctx, condition); err != nil {
			return step{}, err
		}
	}
	bounded := len(w.ends) > 0
	if bounded {
		condition += " AND id <= " + quote(w.ends[0])
	}
	rows, full, err := w.read(ctx, w.query(condition))
	// A page that lacks its rows ends the walk, and the count afterwards tells.
	return step{rows, full || bounded && len(rows) > 0}, err
}

// findEnds leaves pages a little short, so that one is not cut in two if the limit falls.
func (w *walk) findEnds(ctx context.Context, condition string) error {
	const pages = 32
	rows := w.limit - w.limit/16
	return w.engine.query(ctx, fmt.Sprintf(`SELECT id FROM (SELECT id FROM %s AND %s ORDER BY owner, id LIMIT %d)
		WHERE (rowNumberInAllBlocks() + 1) %% %d = 0 ORDER BY id SETTINGS max_block_size = 8192`, w.versions, condition, pages*rows, rows),
		func(result driver.Rows) error {
			w.ends = append(w.ends, "")
			return result.Scan(&w.ends[len(w.ends)-1])
		})
}
