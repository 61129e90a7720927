package clickhouse

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sqlsource"
)

func (s *session) Copy(ctx context.Context, statement string, columns []column, sink extract.Sink) error {
	ctx, cancel := s.configured(ctx, slices.ContainsFunc(columns, func(c column) bool { return c.Codec.printed || c.Codec.hashesPrinted }))
	defer cancel()
	rows, err := s.conn.Query(ctx, statement)
	if err != nil {
		return err
	}
	defer rows.Close()
	defer cancel() // or closing the rows would read them to their end
	return copyRows(rows, columns, sink)
}

func copyRows(rows driver.Rows, columns []column, sink extract.Sink) error {
	row, err := sqlsource.Begin(sink, columns)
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
		for i := range columns {
			appended, err := columns[i].Codec.encode(row.Buffer(), values[i])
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
