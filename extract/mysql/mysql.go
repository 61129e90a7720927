// Package mysql reads a dataset from a MySQL or MariaDB table, view or query.
package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sqlsource"
	"github.com/waybill/waybill/schemas"
)

// Options says what to read. Exactly one of Table and SQL is set.
type Options struct {
	// URL is mysql://user:password@host:3306/database, or the form
	// user:password@tcp(host:3306)/database.
	URL string
	// Table names a table or view, with or without its database.
	Table string
	// SQL is one query.
	SQL string
}

var dialect = sqlsource.Dialect{NameQuote: '`', Escaping: `'"`, HashComments: true, SpacedDashes: true}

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
	s, err := connect(ctx, options.URL)
	if err != nil {
		return nil, err
	}
	defer s.close()
	tables, err := s.tables(ctx, "")
	return sqlsource.Names(tables), err
}

func (src *source) Describe(ctx context.Context, _ extract.Request) (extract.Description, error) {
	s, err := connect(ctx, src.url)
	if err != nil {
		return extract.Description{}, err
	}
	defer s.close()
	p, err := s.plan(ctx, src.target)
	if err != nil {
		return extract.Description{}, err
	}
	description := extract.Description{Columns: p.columns}
	if src.target.Table != "" {
		description.Key, err = s.primaryKey(ctx, p.table)
	}
	return description, err
}

func (src *source) Read(ctx context.Context, request extract.Request, sink extract.Sink) (extract.Result, error) {
	s, err := connect(ctx, src.url)
	if err != nil {
		return extract.Result{}, err
	}
	defer s.close()
	sink.Clock(s.now)
	p, err := s.plan(ctx, src.target)
	if err != nil {
		return extract.Result{}, err
	}
	bounded := p.bound(request.Since)

	// A prepared statement gets its rows in binary, where a FLOAT has every digit.
	statement, err := s.conn.PrepareContext(ctx, p.sql)
	if err != nil {
		return extract.Result{}, err
	}
	defer statement.Close()
	rows, err := statement.QueryContext(ctx, p.args...)
	if err != nil {
		return extract.Result{}, err
	}
	defer rows.Close()
	// Types are taken again, since a view's may differ once it really runs.
	if err = p.describe(rows); err == nil {
		err = sqlsource.Copy(rows, p.columns, p.encoders, sink)
	}
	if err != nil {
		s.hangUp() // or closing the rows would read them to their end
		return extract.Result{}, err
	}
	return extract.Result{Bounded: bounded}, nil
}

// plan is a query and how to read its result.
type plan struct {
	table     sqlsource.Table // zero for a user's query
	json      []string        // columns that hold JSON though their type is text
	from      string
	sql       string
	args      []any
	columns   []schemas.Column
	typeNames []string
	encoders  []sqlsource.Encoder
}

func (s *session) plan(ctx context.Context, target sqlsource.Target) (*plan, error) {
	p := &plan{from: sqlsource.Subquery(target.SQL), sql: target.SQL}
	if target.Table != "" {
		schema, _ := sqlsource.Split(target.Table)
		tables, err := s.tables(ctx, schema)
		if err != nil {
			return nil, err
		}
		if p.table, err = sqlsource.Find(tables, target.Table); err != nil {
			return nil, err
		}
		p.from = dialect.Quote(p.table.Schema, p.table.Name)
		p.sql = "SELECT * FROM " + p.from
		if p.json, err = s.jsonColumns(ctx, p.table); err != nil {
			return nil, err
		}
	}
	rows, err := s.conn.QueryContext(ctx, "SELECT * FROM "+p.from+" LIMIT 0")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	return p, errors.Join(p.describe(rows), rows.Err())
}

func (p *plan) describe(rows *sql.Rows) error {
	types, err := rows.ColumnTypes()
	p.columns, p.typeNames, p.encoders = nil, nil, nil
	for _, column := range types {
		typeName := column.DatabaseTypeName()
		if slices.Contains(p.json, column.Name()) {
			typeName = "JSON"
		}
		kind, encode := codec(typeName)
		p.columns = append(p.columns, schemas.Column{Name: column.Name(), Type: kind})
		p.typeNames = append(p.typeNames, typeName)
		p.encoders = append(p.encoders, encode)
	}
	return err
}

// bound narrows the query, and reports whether it could.
func (p *plan) bound(since *extract.Bound) bool {
	i := sqlsource.Cursor(p.columns, since)
	if i < 0 {
		return false
	}
	// Zero dates are null to us, and sort below the first real value.
	const layout = "2006-01-02 15:04:05.999999"
	condition := "%[1]s >= ? OR %[1]s IS NULL"
	switch at, typeName := since.Time.UTC(), p.typeNames[i]; {
	case since.IsNumber && typeName != "YEAR" && (p.columns[i].Type == schemas.Integer || typeName == "DECIMAL"):
		p.args = []any{since.Number}
	case since.IsNumber:
		return false
	case typeName == "DATE":
		condition += " OR %[1]s < '0001-01-01'"
		p.args = []any{at.Format(time.DateOnly)}
	case typeName == "DATETIME":
		condition += " OR %[1]s < '0001-01-01'"
		p.args = []any{at.Format(layout)}
	case typeName == "TIMESTAMP":
		condition += " OR %[1]s < '1970-01-01 00:00:01'"
		p.args = []any{at.Format(layout)}
	default:
		return false
	}
	p.sql = "SELECT * FROM " + p.from + " WHERE " + fmt.Sprintf(condition, dialect.Quote(p.columns[i].Name))
	return true
}
