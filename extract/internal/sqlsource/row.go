package sqlsource

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/schemas"
)

// Null is the JSON of SQL's NULL.
const Null = "null"

// MaxValueBytes is the size, as the server sends it, past which a value is not
// worth encoding: its row could not fit a record.
const MaxValueBytes = 2 * extract.MaxRecordBytes

// ErrTooLarge is the cause for a value past MaxValueBytes.
var ErrTooLarge error = run.Errorf(run.BlameSource, run.CodeTooLarge,
	"the value is larger than a record may be (%d MiB); leave it out with sql", extract.MaxRecordBytes>>20)

// Row collects the values of one row after another in a reused buffer.
type Row struct {
	sink    extract.Sink
	columns []schemas.Column
	buffer  []byte
	values  [][]byte
	cause   error
}

// Begin starts the sink's one part.
func Begin(sink extract.Sink, columns []schemas.Column) (*Row, error) {
	row := &Row{sink: sink, columns: columns, values: make([][]byte, len(columns))}
	return row, sink.Begin(extract.Part{Columns: columns})
}

// Buffer returns the slice to which the next value is appended.
func (r *Row) Buffer() []byte { return r.buffer }

// Set takes Buffer with a column's value appended, or why there is no value.
func (r *Row) Set(column int, appended []byte, err error) {
	if err != nil {
		r.fail(column, err)
		return
	}
	// If the buffer has moved, earlier values still stand in the old one.
	r.values[column] = appended[len(r.buffer):len(appended):len(appended)]
	r.buffer = appended
}

func (r *Row) fail(column int, err error) {
	r.values[column] = nil
	if r.cause == nil {
		r.cause = fmt.Errorf("column %q: %w", r.columns[column].Name, err)
	}
}

// Send gives the sink the row, all of whose columns have been Set.
func (r *Row) Send() error {
	cause := r.cause
	r.buffer, r.cause = r.buffer[:0], nil
	if cause != nil {
		return r.sink.Fail(0, r.values, cause)
	}
	return r.sink.Row(0, r.values)
}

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

// Copy gives the sink every one of the rows.
func Copy(rows *sql.Rows, columns []schemas.Column, encoders []Encoder, sink extract.Sink) error {
	row, err := Begin(sink, columns)
	if err != nil {
		return err
	}
	cells := make([]any, len(encoders))
	for i, encode := range encoders {
		cells[i] = &cell{row, i, encode}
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

// EndedEarly explains an error that came in the middle of a result.
func EndedEarly(err error) error {
	return fmt.Errorf("the read ended early: %w", err)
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
