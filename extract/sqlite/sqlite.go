// Package sqlite reads a dataset from a table, view or query in a SQLite file.
package sqlite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sqlsource"
	"github.com/waybill/waybill/schemas"
)

// Options says what to read. Exactly one of Table and SQL is set.
type Options struct {
	// URL is the file's path, alone or after sqlite:, sqlite:// or file:.
	URL string
	// Dir is where a relative path starts; if empty, the working directory.
	Dir string
	// Table names a table or view.
	Table string
	// SQL is one query.
	SQL string
}

// Backquotes, because a name in double quotes that matches nothing is text.
var dialect = sqlsource.Dialect{NameQuote: '`', Brackets: true}

type source struct {
	path   string
	target sqlsource.Target
}

// New checks the options and returns their source. It does not open the file.
func New(options Options) (extract.Source, error) {
	path, err := filePath(options)
	if err != nil {
		return nil, err
	}
	target, err := sqlsource.NewTarget(dialect, options.Table, options.SQL)
	if err != nil {
		return nil, err
	}
	return &source{path, target}, nil
}

// Tables lists the tables and views at options.URL, as Options.Table takes them.
func Tables(ctx context.Context, options Options) ([]string, error) {
	path, err := filePath(options)
	if err != nil {
		return nil, err
	}
	s, err := open(ctx, path)
	if err != nil {
		return nil, err
	}
	defer s.close()
	return sqlsource.Names(s.tables), nil
}

func (src *source) Describe(ctx context.Context, _ extract.Request) (extract.Description, error) {
	s, err := open(ctx, src.path)
	if err != nil {
		return extract.Description{}, err
	}
	defer s.close()
	p, err := s.plan(ctx, src.target)
	if err != nil {
		return extract.Description{}, err
	}
	description := extract.Description{Columns: p.columns}
	key, err := sqlsource.Strings(ctx, s.conn, "SELECT name FROM pragma_table_info(?) WHERE pk > 0 ORDER BY pk", p.table)
	for _, row := range key {
		description.Key = append(description.Key, row[0])
	}
	return description, err
}

// Read reports no clock: a file has none but this machine's.
func (src *source) Read(ctx context.Context, request extract.Request, sink extract.Sink) (extract.Result, error) {
	s, err := open(ctx, src.path)
	if err != nil {
		return extract.Result{}, err
	}
	defer s.close()
	p, err := s.plan(ctx, src.target)
	if err != nil {
		return extract.Result{}, err
	}
	// A unary plus hides the declared type, by which the driver would parse
	// text into times and forget whether they had a zone.
	selected := make([]string, len(p.columns))
	for i, column := range p.columns {
		selected[i] = "+" + dialect.Quote(column.Name)
	}
	where, args := p.bound(request.Since)
	defer s.interruptOn(ctx)()
	rows, err := s.conn.QueryContext(ctx, "SELECT "+strings.Join(selected, ", ")+" FROM "+p.from+where, args...) //nolint:rowserrcheck // Copy checks it.
	if err != nil {
		return extract.Result{}, err
	}
	defer rows.Close()
	if err := sqlsource.Copy(rows, p.columns, p.encoders, sink); err != nil {
		return extract.Result{}, cmp.Or(ctx.Err(), err)
	}
	return extract.Result{Bounded: where != ""}, nil
}

// plan is what to select from and how to read it.
type plan struct {
	table    string // empty for a user's query
	from     string
	columns  []schemas.Column
	encoders []sqlsource.Encoder
}

func (s *session) plan(ctx context.Context, target sqlsource.Target) (*plan, error) {
	p := &plan{from: sqlsource.Subquery(target.SQL)}
	if target.Table != "" {
		table, err := sqlsource.Find(s.tables, target.Table)
		if err != nil {
			return nil, err
		}
		p.table, p.from = table.Name, dialect.Quote(table.Name)
	}
	rows, err := s.conn.QueryContext(ctx, "SELECT * FROM "+p.from+" LIMIT 0")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	for _, column := range types {
		kind := kindOf(column.DatabaseTypeName())
		p.columns = append(p.columns, schemas.Column{Name: column.Name(), Type: kind})
		p.encoders = append(p.encoders, encoder(kind))
	}
	return p, errors.Join(err, rows.Err())
}

// bound returns a WHERE clause, or nothing if the bound cannot be applied.
// Any column may hold any value, so it leaves out only what is surely below.
func (p *plan) bound(since *extract.Bound) (where string, args []any) {
	i := sqlsource.Cursor(p.columns, since)
	if i < 0 {
		return "", nil
	}
	name := dialect.Quote(p.columns[i].Name)
	switch kind := p.columns[i].Type; {
	case since.IsNumber && kind == schemas.Integer:
		// Text and blobs sort above every number.
		return fmt.Sprintf(" WHERE %[1]s >= ? OR %[1]s IS NULL", name), []any{since.Number}
	case !since.IsNumber && (kind == schemas.Date || kind == schemas.Timestamp || kind == schemas.String):
		// julianday reads ISO 8601 with a T or a space and with any offset, which
		// text does not sort by. It is null for other spellings.
		const below = ` WHERE (%[1]s GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*'
			AND julianday(%[1]s) < julianday(iif(length(%[1]s) = 10, ?, ?))) IS NOT 1`
		at := since.Time.UTC()
		return fmt.Sprintf(below, name), []any{at.Format(time.DateOnly), at.Format(time.DateTime)}
	default:
		return "", nil
	}
}
