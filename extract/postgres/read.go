package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sqlsource"
)

type (
	column = sqlsource.Column[reader]
	plan   = sqlsource.Plan[reader]
)

func (s *session) Plan(ctx context.Context, relation sqlsource.Relation) (plan, error) {
	p, err := s.plan(ctx, relation, s.codec)
	if err == nil {
		p.Notices, err = s.notices(ctx, relation.SQL)
	}
	return p, err
}

func (l link) plan(ctx context.Context, relation sqlsource.Relation, codecOf func(context.Context, uint32) (codec, error)) (plan, error) {
	// The locks that this takes keep the columns as they are until we leave.
	statement, err := l.conn.Prepare(ctx, "", relation.SQL, nil)
	if err != nil {
		return plan{}, explain(err)
	}
	if len(statement.Fields) == 0 {
		return plan{}, fmt.Errorf("the query returns no columns; write a SELECT, not %.40q", relation.SQL)
	}
	var p plan
	for _, field := range statement.Fields {
		c, err := codecOf(ctx, field.DataTypeOID)
		if err != nil {
			return plan{}, fmt.Errorf("looking up the type of column %q: %w", field.Name, err)
		}
		p.Columns = append(p.Columns, column{Name: field.Name, Type: typeOf(field.DataTypeOID, c)})
	}
	return p, nil
}

func (l link) Copy(ctx context.Context, statement string, columns []column, sink extract.Sink) error {
	row, err := sqlsource.Begin(sink, columns)
	if err != nil {
		return err
	}
	formats, encoders := make([]int16, len(columns)), make([]encoder, len(columns))
	for i, c := range columns {
		encoders[i] = c.Codec.text
		if c.Codec.binary != nil {
			formats[i], encoders[i] = pgtype.BinaryFormatCode, c.Codec.binary
		}
	}
	result := l.conn.ExecParams(ctx, statement, nil, nil, nil, formats)
	fits := func(f pgconn.FieldDescription, c column) bool { return f.DataTypeOID == c.Codec.oid }
	if fields := result.FieldDescriptions(); fields != nil && !slices.EqualFunc(fields, columns, fits) {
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
