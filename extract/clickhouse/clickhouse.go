// Package clickhouse reads a dataset from a ClickHouse table, view or query,
// over the native protocol or HTTP.
package clickhouse

import (
	"context"
	"fmt"
	"reflect"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sqlsource"
)

// Options says what to read. Exactly one of Table and SQL is set.
type Options struct {
	// URL is clickhouse://user:password@host:9000/database for the native
	// protocol, or the same with http:// or https://.
	URL string
	// Table names a table or view, with or without its database.
	Table string
	// SQL is one query.
	SQL string
}

var dialect = sqlsource.Dialect{NameQuote: '`', Escaping: "'\"`", HashComments: true, NestedComments: true, DollarQuotes: true}

type source struct {
	url    string
	target sqlsource.Target
}

// New checks the options and returns their source. It does not connect.
func New(options Options) (extract.Source, error) {
	if _, err := parseURL(options.URL); err != nil {
		return nil, err
	}
	target, err := sqlsource.NewTarget(dialect, options.Table, options.SQL)
	if err != nil {
		return nil, err
	}
	return &source{options.URL, target}, nil
}

// Tables lists the tables and views at options.URL, as Options.Table takes them.
func Tables(ctx context.Context, options Options) ([]string, error) {
	ctx, s, err := connect(ctx, options.URL)
	if err != nil {
		return nil, err
	}
	defer s.close()
	tables, err := s.tables(ctx, "")
	return sqlsource.Names(tables), err
}

func (src *source) Describe(ctx context.Context, _ extract.Request) (extract.Description, error) {
	ctx, s, err := connect(ctx, src.url)
	if err != nil {
		return extract.Description{}, err
	}
	defer s.close()
	p, err := s.plan(ctx, src.target)
	if err != nil {
		return extract.Description{}, err
	}
	return extract.Description{Columns: p.columns, Key: p.key}, nil
}

func (src *source) Read(ctx context.Context, request extract.Request, sink extract.Sink) (extract.Result, error) {
	ctx, s, err := connect(ctx, src.url)
	if err != nil {
		return extract.Result{}, err
	}
	defer s.close()
	now, err := s.clock(ctx)
	if err != nil {
		return extract.Result{}, err
	}
	sink.Clock(now)
	p, err := s.plan(ctx, src.target)
	if err != nil {
		return extract.Result{}, err
	}
	where := p.bound(request.Since)
	rows, err := s.conn.Query(s.configured(ctx, p.printsJSON()), p.query()+where)
	if err != nil {
		return extract.Result{}, err
	}
	defer rows.Close()
	if err := p.copy(rows, sink); err != nil {
		s.cancel(nil) // or closing the rows would read them to their end
		return extract.Result{}, err
	}
	return extract.Result{Bounded: where != ""}, nil
}

func (p *plan) copy(rows driver.Rows, sink extract.Sink) error {
	row, err := sqlsource.Begin(sink, p.columns)
	if err != nil {
		return err
	}
	// Over HTTP, an empty result has no columns.
	var cells []any
	var values []reflect.Value
	for _, column := range rows.ColumnTypes() {
		cell := reflect.New(column.ScanType())
		cells, values = append(cells, cell.Interface()), append(values, cell.Elem())
	}
	for rows.Next() {
		// The driver may leave the last row's value where this one has NULL.
		for _, value := range values {
			value.SetZero()
		}
		if err := scan(rows, cells); err != nil {
			return fmt.Errorf("%w; convert the column in sql, for example with toJSONString", err)
		}
		for i, t := range p.types {
			appended, err := t.encode(row.Buffer(), values[i])
			row.Set(i, appended, err)
		}
		if err := row.Send(); err != nil {
			return err
		}
	}
	if err := rows.Err(); err != nil {
		return sqlsource.EndedEarly(err)
	}
	return nil
}

// scan guards against the driver's reflection, which panics on nested types
// that it does not know.
func scan(rows driver.Rows, cells []any) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the driver cannot read a column's type: %v", cause)
		}
	}()
	return rows.Scan(cells...)
}
