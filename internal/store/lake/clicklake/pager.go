package clicklake

import (
	"context"
	"fmt"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/waybill/waybill/internal/store/lake"
)

// pageRow is a candidate as the engine gives it.
type pageRow struct {
	turn            int64
	tick            uint64 // of the entry, where the caller needs it
	id, data, entry string
	deleted         bool
}

// pager reads a result in pages, ordered by turn and then ID.
type pager struct {
	*snapshot
	// limit is how many rows to ask for next. It follows their size, so that
	// the engine reads little that the page has no room for.
	limit int
	rows  []pageRow
}

func (s *snapshot) pager() *pager { return &pager{snapshot: s, limit: min(2048, s.limits.pageRows)} }

// read replaces the rows with the start of a query's result, which has at
// most p.limit rows and the columns of pageRow. It reports whether the page
// was filled, so that more may follow.
func (p *pager) read(ctx context.Context, query string) (full bool, err error) {
	p.rows = p.rows[:0]
	size := 0
	var row pageRow
	targets := []any{&row.turn, &row.tick, &row.id, &row.data, &row.entry, &row.deleted}
	err = p.engine.query(ctx, fmt.Sprintf(`WITH length(id) + length(data) + length(entry) AS size
		SELECT toInt64(turn), toUInt64(tick), id, data, entry, toBool(deleted) FROM (%s)
		QUALIFY sum(size) OVER (ORDER BY turn, id ROWS UNBOUNDED PRECEDING) < %d + size
		ORDER BY turn, id`, query, p.limits.pageBytes),
		func(rows driver.Rows) error {
			if err := rows.Scan(targets...); err != nil {
				return err
			}
			p.rows, size = append(p.rows, row), size+len(row.id)+len(row.data)+len(row.entry)
			return nil
		})
	if err != nil {
		return false, err
	}
	full = len(p.rows) == p.limit || size >= p.limits.pageBytes
	p.limit = min(p.limits.pageRows, 1+len(p.rows)*p.limits.pageBytes/max(size, 1))
	return full, p.check(ctx)
}

func (p *pager) last() pageRow { return p.rows[len(p.rows)-1] }

func (p *pager) yield(ctx context.Context, yield func(*lake.Candidate) error) error {
	var c lake.Candidate
	var id, data, entry []byte
	for _, row := range p.rows {
		if err := ctx.Err(); err != nil {
			return err
		}
		id, data, entry = append(id[:0], row.id...), append(data[:0], row.data...), append(entry[:0], row.entry...)
		c = lake.Candidate{Record: lake.Record{ID: id, Data: data, Deleted: row.deleted}}
		if len(entry) > 0 {
			if err := lake.DecodeEntry(entry, &c.Entry); err != nil {
				return err
			}
		}
		if err := yield(&c); err != nil {
			return err
		}
	}
	return nil
}

// walk yields a result in order of ID. A query gives up to limit rows whose
// IDs meet a condition.
func (s *snapshot) walk(ctx context.Context, after string, query func(condition string, limit int) string, yield func(*lake.Candidate) error) error {
	for p := s.pager(); ; after = p.last().id {
		full, err := p.read(ctx, query("id > "+quote(after), p.limit))
		if err != nil {
			return err
		}
		if err := p.yield(ctx, yield); err != nil || !full {
			return err
		}
	}
}

// among is a condition that takes at least the IDs that a query selects: just
// those if they are few, and otherwise all, which needs no set in memory.
func (l *Lake) among(ids string) string {
	return fmt.Sprintf(`(id IN (%[1]s LIMIT %[2]d) OR (SELECT count() FROM (%[1]s LIMIT %[2]d)) = %[2]d)`, ids, l.limits.fewIDs)
}
