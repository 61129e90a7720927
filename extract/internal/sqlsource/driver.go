package sqlsource

import (
	"context"
	"database/sql"
	"errors"

	"github.com/waybill/waybill/extract"
)

// This file is for vendors that have a database/sql driver.

// Encoder appends a database/sql driver's value, never nil, as canonical JSON.
type Encoder func(dst []byte, value any) ([]byte, error)

// cell encodes a value while the driver still owns it, which saves a copy.
type cell struct {
	row    *Row
	column int
	encode Encoder
}

func (c *cell) Scan(value any) error {
	size := 0
	switch value := value.(type) {
	case nil:
		c.row.Set(c.column, append(c.row.buffer, Null...), nil)
		return nil
	case []byte:
		size = len(value)
	case string:
		size = len(value)
	}
	if size > MaxValueBytes {
		c.row.fail(c.column, ErrTooLarge)
		return nil
	}
	appended, err := c.encode(c.row.buffer, value)
	c.row.Set(c.column, appended, err)
	return nil
}

// Probe returns the columns of a FROM clause, with their types from a table.
func Probe(ctx context.Context, conn *sql.Conn, from string, typeOf func(*sql.ColumnType) Type[Encoder]) ([]Column[Encoder], error) {
	rows, err := conn.QueryContext(ctx, "SELECT * FROM "+from+" LIMIT 0")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := Columns(rows, typeOf)
	return columns, errors.Join(err, rows.Err())
}

// Columns returns the columns of a result, with their types from a table.
func Columns(rows *sql.Rows, typeOf func(*sql.ColumnType) Type[Encoder]) ([]Column[Encoder], error) {
	types, err := rows.ColumnTypes()
	columns := make([]Column[Encoder], len(types))
	for i, t := range types {
		columns[i] = Column[Encoder]{Name: t.Name(), Type: typeOf(t)}
	}
	return columns, err
}

// Copy gives the sink every one of the rows.
func Copy(rows *sql.Rows, columns []Column[Encoder], sink extract.Sink) error {
	row, err := Begin(sink, columns)
	if err != nil {
		return err
	}
	cells := make([]any, len(columns))
	for i, column := range columns {
		cells[i] = &cell{row, i, column.Codec}
	}
	for rows.Next() {
		if err := rows.Scan(cells...); err != nil {
			return err
		}
		if err := row.Send(); err != nil {
			return err
		}
	}
	if err := rows.Err(); err != nil {
		return EndedEarly(err)
	}
	return nil
}

// Strings returns the rows of a small query whose values are not null.
func Strings(ctx context.Context, conn *sql.Conn, query string, args ...any) ([][]string, error) {
	rows, err := conn.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	var all [][]string
	for rows.Next() {
		row, cells := make([]string, len(columns)), make([]any, len(columns))
		for i := range row {
			cells[i] = &row[i]
		}
		if err := rows.Scan(cells...); err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}
