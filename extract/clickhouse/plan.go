package clickhouse

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sqlsource"
	"github.com/waybill/waybill/schemas"
)

// plan is what to select from and how to read it.
type plan struct {
	from    string
	key     []string
	columns []schemas.Column
	types   []*columnType
}

// merging matches the engines whose rows depend on how far merges have come,
// unless they are read with FINAL.
var merging = regexp.MustCompile(`(Replacing|Collapsing|Summing|Aggregating|Coalescing)MergeTree$`)

func (s *session) plan(ctx context.Context, target sqlsource.Target) (*plan, error) {
	// The line break ends a // comment, which only ClickHouse has.
	p := &plan{from: "(" + target.SQL + "\n)"}
	described, key := p.from, ""
	if target.Table != "" {
		schema, _ := sqlsource.Split(target.Table)
		tables, err := s.tables(ctx, schema)
		if err != nil {
			return nil, err
		}
		table, err := sqlsource.Find(tables, target.Table)
		if err != nil {
			return nil, err
		}
		described = dialect.Quote(table.Schema, table.Name)
		p.from = described
		rows, err := s.strings(ctx, "SELECT engine, primary_key FROM system.tables WHERE database = ? AND name = ?", table.Schema, table.Name)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			if key = row[1]; merging.MatchString(row[0]) {
				p.from += " FINAL"
			}
		}
	}
	rows, err := s.strings(ctx, "DESCRIBE TABLE "+described)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		if name, declared, origin := row[0], row[1], row[2]; origin != "EPHEMERAL" {
			t := parseType(declared)
			p.columns, p.types = append(p.columns, schemas.Column{Name: name, Type: t.kind}), append(p.types, t)
		}
	}
	p.key = p.keyColumns(key)
	return p, nil
}

// keyColumns returns nil for a key that is more than a list of columns.
func (p *plan) keyColumns(expression string) []string {
	var key []string
	for _, part := range splitArguments(expression) {
		name, rest := cutName(part)
		if rest != "" || !slices.ContainsFunc(p.columns, func(c schemas.Column) bool { return c.Name == name }) {
			return nil
		}
		key = append(key, name)
	}
	return key
}

func (p *plan) printsJSON() bool {
	return slices.ContainsFunc(p.types, func(t *columnType) bool { return t.printed })
}

// query names every column, since * leaves out the MATERIALIZED and ALIAS ones.
func (p *plan) query() string {
	selected := make([]string, len(p.columns))
	for i, column := range p.columns {
		if selected[i] = dialect.Quote(column.Name); p.types[i].printed {
			selected[i] = "toJSONString(" + selected[i] + ")"
		}
	}
	return "SELECT " + strings.Join(selected, ", ") + " FROM " + p.from
}

// bound returns a WHERE clause, or nothing if the bound cannot be applied. The
// bound is written as a number: given any argument, the driver would take each
// ? in a user's query for a placeholder.
func (p *plan) bound(since *extract.Bound) string {
	i := sqlsource.Cursor(p.columns, since)
	if i < 0 {
		return ""
	}
	var value string
	switch at, kind := since.Time.UTC(), p.columns[i].Type; {
	case since.IsNumber && kind == schemas.Integer:
		value = strconv.FormatInt(since.Number, 10)
	case since.IsNumber, at.Year() < 1971, at.Year() > 2105: // past these, the conversions wrap round
		return ""
	case kind == schemas.Timestamp:
		value = fmt.Sprintf("toDateTime(%d)", at.Unix()) // rounded down to the second
	case kind == schemas.Date:
		value = "toDate('" + at.Format(time.DateOnly) + "')"
	default:
		return ""
	}
	name := dialect.Quote(p.columns[i].Name)
	if !p.types[i].nullable {
		return " WHERE " + name + " >= " + value
	}
	return fmt.Sprintf(" WHERE ifNull(%s >= %s, 1)", name, value)
}
