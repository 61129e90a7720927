package clickhouse

import (
	"context"
	"fmt"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/destinations/internal/warehouse"
)

// rows converts a batch into values that share nothing with it. In a delete,
// a value that does not fit is left blank, since refusing it would leave the
// row alive.
func (t *table) rows(batch *destinations.Batch, fields []warehouse.Field) ([][]any, error) {
	rows, cells := make([][]any, len(batch.Records)), make([]any, len(batch.Records)*len(fields))
	for row, record := range batch.Records {
		rows[row], cells = cells[:len(fields)], cells[len(fields):]
		for i, codec := range t.codecs {
			value := fields[i].Values[row]
			cell, err := codec.convert(value)
			if err != nil {
				if _, isOwn := ownTypes[fields[i].Name]; isOwn || !record.IsDeleted {
					return nil, warehouse.Misfit(record.ID, t.columns[i], value, err)
				}
				cell = codec.blank
			}
			rows[row][i] = cell
		}
	}
	return rows, nil
}

// The driver takes an INSERT apart with patterns that know nothing of quotes.
// So whatever they look for is spelled as an escape inside names.
var hideSyntax = strings.NewReplacer("(", `\x28`, ")", `\x29`, "=", `\x3d`, "\n", `\n`)

func (t *table) insert(ctx context.Context, conn clickhouse.Conn, rows [][]any) error {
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
	for _, row := range rows {
		if err := insert.Append(row...); err != nil {
			return warehouse.Mismatch("table %s does not take the batch: %s", quote(t.name...), warehouse.Line(err.Error()))
		}
	}
	return insert.Send()
}
