package clicklake

import (
	"context"
	"fmt"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/waybill/waybill/internal/store/lake"
)

// pageRow is a candidate as the engine gives it.
type pageRow struct {
	turn            int64
	tick            uint64 // of the entry, where the caller needs it
	id, data, entry string
	// stored is 0 if there is no record, and otherwise one more than the size of its data.
	stored  uint64
	deleted bool
}

// cut reports whether the page came without the row's data.
func (r *pageRow) cut() bool { return r.stored > uint64(len(r.data))+1 }

// pager reads a result in pages, ordered by turn and then ID. Nobody knows the
// sizes of rows beforehand, so the first page comes without data, as do those
// after one with large rows, and a row above its share of the bytes in any other.
// What is lacking is then fetched, a page's worth at a time.
type pager struct {
	*snapshot
	// fetch selects the id and data of the IDs that meet a condition.
	fetch func(condition string) string
	// limit is how many rows to ask for next. It follows their size.
	limit int
	// small is true if the last page's rows were.
	small bool
	rows  []pageRow
	// yielded counts candidates, and live those among them that are live.
	yielded, live int64
}

func (s *snapshot) pager() *pager {
	return &pager{snapshot: s, limit: min(2048, s.limits.pageRows), fetch: func(condition string) string {
		// Unlike a read in order, this holds no piece of every part at once.
		return fmt.Sprintf(`SELECT id, argMax(data, tick) FROM lake_records WHERE %s AND %s GROUP BY id`, s.records.published(), condition)
	}}
}

// columns make a page's body and stored of a table's data.
func (p *pager) columns() string {
	if !p.small {
		return "'' AS body, length(data) + 1 AS stored" // The engine keeps lengths apart.
	}
	return fmt.Sprintf("if(length(data) <= %d, data, '') AS body, length(data) + 1 AS stored", 2*p.limits.pageBytes/p.limit)
}

// read replaces the rows with a query's result, which has at most p.limit rows.
// It reports whether the page was filled, so that more may follow.
func (p *pager) read(ctx context.Context, query string) (full bool, err error) {
	p.rows = p.rows[:0]
	size := 0
	var row pageRow
	targets := []any{&row.turn, &row.tick, &row.id, &row.data, &row.stored, &row.entry, &row.deleted}
	err = p.engine.query(ctx, `SELECT toInt64(turn), toUInt64(tick), id, body, toUInt64(stored), entry, toBool(deleted) FROM (`+query+`) ORDER BY turn, id`,
		func(rows driver.Rows) error {
			if err := rows.Scan(targets...); err != nil {
				return err
			}
			p.rows, size = append(p.rows, row), size+len(row.id)+int(row.stored)+len(row.entry)
			return nil
		})
	if err != nil {
		return false, err
	}
	const smallBytes = 2 << 10
	full, p.small = len(p.rows) == p.limit, size <= smallBytes*len(p.rows)
	p.limit = min(p.limits.pageRows, 1+len(p.rows)*p.limits.pageBytes/max(size, 1))
	return full, p.check(ctx)
}

// complete fetches the data of the first rows that came without theirs.
func (p *pager) complete(ctx context.Context, rows []pageRow) error {
	var list []string
	lacking := map[string]*pageRow{}
	for i, listed, size := 0, 0, 0; i < len(rows) && listed < p.limits.listBytes && size < p.limits.pageBytes; i++ {
		if row := &rows[i]; row.cut() {
			lacking[row.id], list = row, append(list, quote(row.id))
			listed, size = listed+len(row.id), size+int(row.stored)
		}
	}
	err := p.engine.query(ctx, p.fetch("id IN ("+strings.Join(list, ",")+")"), func(rows driver.Rows) error {
		var id, data string
		err := rows.Scan(&id, &data)
		if row := lacking[id]; row != nil && row.stored == uint64(len(data))+1 {
			row.data = data
			delete(lacking, id)
		}
		return err
	})
	if err == nil {
		err = p.check(ctx)
	}
	if err != nil {
		return err
	}
	return miscount("records with data", int64(len(list)-len(lacking)), int64(len(list)))
}

func (p *pager) last() pageRow { return p.rows[len(p.rows)-1] }

func (p *pager) yield(ctx context.Context, yield func(*lake.Candidate) error) error {
	var c lake.Candidate
	var id, data, entry []byte
	for i := range p.rows {
		if err := ctx.Err(); err != nil {
			return err
		}
		row := &p.rows[i]
		if row.cut() {
			if err := p.complete(ctx, p.rows[i:]); err != nil {
				return err
			}
		}
		id, data, entry = append(id[:0], row.id...), append(data[:0], row.data...), append(entry[:0], row.entry...)
		row.data = "" // or the page would end up holding all that was fetched
		c = lake.Candidate{Record: lake.Record{ID: id, Data: data, Deleted: row.deleted, Erased: row.stored == 1}}
		if len(entry) > 0 {
			if err := lake.DecodeEntry(entry, &c.Entry); err != nil {
				return err
			}
		}
		p.yielded++
		if len(data) > 0 && !row.deleted {
			p.live++
		}
		if err := yield(&c); err != nil {
			return err
		}
	}
	return nil
}

// walk yields a result in order of ID. A query gives up to p.limit rows whose
// IDs meet a condition.
func (p *pager) walk(ctx context.Context, after string, query func(condition string) string, yield func(*lake.Candidate) error) error {
	for ; ; after = p.last().id {
		full, err := p.read(ctx, query("id > "+quote(after)))
		if err != nil {
			return err
		}
		if err := p.yield(ctx, yield); err != nil || !full {
			return err
		}
	}
}

// checkYielded compares what was yielded with the number of a query's rows.
func (p *pager) checkYielded(ctx context.Context, what, query string) error {
	want, err := p.engine.count(ctx, query)
	if err == nil {
		err = p.check(ctx)
	}
	if err != nil {
		return err
	}
	return miscount(what, p.yielded, want)
}

// among is a condition that takes at least the IDs that a query selects: just
// those if they are few, and otherwise all, which needs no set in memory.
func (l *Lake) among(ids string) string {
	return fmt.Sprintf(`(id IN (%[1]s LIMIT %[2]d) OR (SELECT count() FROM (%[1]s LIMIT %[2]d)) = %[2]d)`, ids, l.limits.fewIDs)
}
