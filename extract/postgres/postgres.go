// Package postgres reads a dataset from a PostgreSQL table, view or query.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sqlsource"
	"github.com/waybill/waybill/schemas"
)

// Options says what to read. Exactly one of Table and SQL is set.
type Options struct {
	// URL is a connection string as libpq takes it: postgres://… or key=value.
	URL string
	// Table names a table or view, with or without its schema.
	Table string
	// SQL is one query.
	SQL string
}

var dialect = sqlsource.Dialect{NameQuote: '"', NestedComments: true, DollarQuotes: true}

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
	tables, err := s.tables(ctx, false, "")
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
	if p.table != "" {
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
	if err := s.copy(ctx, p, sink); err != nil {
		return extract.Result{}, err
	}
	return extract.Result{Bounded: bounded}, nil
}

// plan is a query and how to read its result.
type plan struct {
	table   string // quoted; empty for a user's query
	sql     string
	params  [][]byte
	columns []schemas.Column
	oids    []uint32
	codecs  []codec
}

func (s *session) plan(ctx context.Context, target sqlsource.Target) (*plan, error) {
	p := &plan{sql: target.SQL}
	if target.Table != "" {
		schema, _ := sqlsource.Split(target.Table)
		tables, err := s.tables(ctx, true, schema)
		if err != nil {
			return nil, err
		}
		table, err := sqlsource.Find(tables, target.Table)
		if err != nil {
			return nil, err
		}
		p.table = dialect.Quote(table.Schema, table.Name)
		p.sql = "SELECT * FROM " + p.table
	}
	// The locks that this takes keep the columns as they are until we leave.
	statement, err := s.conn.Prepare(ctx, "", p.sql, nil)
	if err != nil {
		return nil, explain(err)
	}
	if len(statement.Fields) == 0 {
		return nil, fmt.Errorf("the query returns no columns; write a SELECT, not %.40q", p.sql)
	}
	for _, field := range statement.Fields {
		c, err := s.codec(ctx, field.DataTypeOID)
		if err != nil {
			return nil, fmt.Errorf("looking up the type of column %q: %w", field.Name, err)
		}
		p.columns = append(p.columns, schemas.Column{Name: field.Name, Type: c.kind})
		p.oids = append(p.oids, field.DataTypeOID)
		p.codecs = append(p.codecs, c)
	}
	return p, nil
}

// bound narrows the query, and reports whether it could.
func (p *plan) bound(since *extract.Bound) bool {
	i := sqlsource.Cursor(p.columns, since)
	if i < 0 {
		return false
	}
	// A cast to date or timestamp drops the parts that the type lacks.
	cast, value := "", since.Time.UTC().Format("2006-01-02 15:04:05.999999+00")
	switch oid := p.oids[i]; {
	case since.IsNumber && (p.columns[i].Type == schemas.Integer || oid == pgtype.NumericOID):
		cast, value = "int8", strconv.FormatInt(since.Number, 10)
	case since.IsNumber:
		return false
	case oid == pgtype.TimestamptzOID:
		cast = "timestamptz"
	case oid == pgtype.TimestampOID:
		cast = "timestamp"
	case oid == pgtype.DateOID:
		cast = "date"
	default:
		return false
	}
	p.sql = fmt.Sprintf("SELECT * FROM %s WHERE %[2]s >= $1::%[3]s OR %[2]s IS NULL",
		sqlsource.Subquery(p.sql), dialect.Quote(p.columns[i].Name), cast)
	p.params = [][]byte{[]byte(value)}
	return true
}

func (s *session) copy(ctx context.Context, p *plan, sink extract.Sink) error {
	row, err := sqlsource.Begin(sink, p.columns)
	if err != nil {
		return err
	}
	formats, encoders := make([]int16, len(p.codecs)), make([]encoder, len(p.codecs))
	for i, c := range p.codecs {
		encoders[i] = c.text
		if c.binary != nil {
			formats[i], encoders[i] = pgtype.BinaryFormatCode, c.binary
		}
	}
	result := s.conn.ExecParams(ctx, p.sql, p.params, nil, nil, formats)
	if fields := result.FieldDescriptions(); fields != nil && !p.fits(fields) {
		return errors.New("the columns changed as the read began; extract again")
	}
	for result.NextRow() {
		for i, value := range result.Values() {
			switch {
			case value == nil:
				row.Set(i, append(row.Buffer(), sqlsource.Null...), nil)
			case len(value) > sqlsource.MaxValueBytes:
				row.Set(i, nil, sqlsource.ErrTooLarge)
			default:
				appended, err := encoders[i](row.Buffer(), value)
				row.Set(i, appended, err)
			}
		}
		if err := row.Send(); err != nil {
			return err // without closing the result, which would read it to its end
		}
	}
	if _, err := result.Close(); err != nil {
		return sqlsource.EndedEarly(explain(err))
	}
	return nil
}

func (p *plan) fits(fields []pgconn.FieldDescription) bool {
	return slices.EqualFunc(fields, p.oids, func(f pgconn.FieldDescription, oid uint32) bool { return f.DataTypeOID == oid })
}
