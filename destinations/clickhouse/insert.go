package clickhouse

import (
	"context"
	"fmt"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/destinations/internal/warehouse"
)

// fill appends a batch to an insert, which shares nothing with it afterwards. In
// a delete, a value that does not fit is left blank, since refusing it would
// leave the row alive.
func (t *table) fill(insert driver.Batch, batch *destinations.Batch, fields []warehouse.Field) error {
	cells := make([]any, len(fields))
	for row, record := range batch.Records {
		for i, codec := range t.codecs {
			value := fields[i].Values[row]
			cell, err := codec.convert(value)
			if err != nil {
				if _, isOwn := ownTypes[fields[i].Name]; isOwn || !record.IsDeleted {
					return warehouse.Misfit(record.ID, t.columns[i], value, err)
				}
				cell = codec.blank
			}
			cells[i] = cell
		}
		if err := insert.Append(cells...); err != nil {
			return warehouse.Mismatch("table %s does not take the batch: %s", quote(t.name...), warehouse.Line(err.Error()))
		}
	}
	return nil
}

// The driver takes an INSERT apart with patterns that know nothing of quotes.
// So whatever they look for is spelled as an escape inside names.
var hideSyntax = strings.NewReplacer("(", `\x28`, ")", `\x29`, "=", `\x3d`, "\n", `\n`)

func (t *table) insert(ctx context.Context, conn clickhouse.Conn, fill func(driver.Batch) error) error {
	names, typed := make([]string, len(t.columns)), make([]clickhouse.ColumnNameAndType, len(t.columns))
	for i, column := range t.columns {
		names[i] = hideSyntax.Replace(quote(column.Name))
		typed[i] = clickhouse.ColumnNameAndType{Name: column.Name, Type: column.Type}
	}
	// With no space before the list, the driver does not try to read the names.
	statement := fmt.Sprintf("INSERT INTO %s(%s)", hideSyntax.Replace(quote(t.name...)), strings.Join(names, ","))
	insert, err := conn.PrepareBatch(clickhouse.Context(pin(ctx, t.major), clickhouse.WithColumnNamesAndTypes(typed)), statement)
	if err != nil {
		return err
	}
	defer insert.Close()
	if err := fill(insert); err != nil {
		return err
	}
	return insert.Send()
}
