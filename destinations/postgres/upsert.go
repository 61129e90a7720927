package postgres

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/destinations/internal/warehouse"
)

// upsert is the one statement that writes a batch, bound as a text array for
// each column. Unlike in FROM, unnest in a select list makes no copy of the rows.
func (t *table) upsert() string {
	var targets, values, arrays, updates []string
	provider, id, version := quote(t.columns[0].Name), quote(t.columns[1].Name), quote(t.columns[2].Name)
	for i, c := range t.columns {
		name, value := quote(c.Name), fmt.Sprintf("batch.c%d::%s", i, c.cast)
		if _, isOwn := ownTypes[strings.ToLower(c.Name)]; c.notNull && !isOwn {
			// Only a delete gets here with a null, and it keeps what the row had.
			value = fmt.Sprintf("coalesce(%s, (SELECT kept.%s FROM %s kept WHERE kept.%s = batch.c0 AND kept.%s = batch.c1))", value, name, t.name, provider, id)
		}
		targets, values = append(targets, name), append(values, value)
		arrays = append(arrays, fmt.Sprintf("unnest($%d::text[]) AS c%d", i+1, i))
		if i > 1 {
			updates = append(updates, name+" = excluded."+name)
		}
	}
	list := func(parts []string) string { return strings.Join(parts, ", ") }
	return fmt.Sprintf(`INSERT INTO %s AS stored (%s) SELECT %s FROM (SELECT %s) AS batch
ON CONFLICT (%s, %s) DO UPDATE SET %s WHERE stored.%[8]s < excluded.%[8]s OR stored.%[8]s IS NULL`,
		t.name, list(targets), list(values), list(arrays), provider, id, list(updates), version)
}

// arrays returns the arguments of upsert. Rows go in key order, so that concurrent
// batches take their locks in one order and cannot deadlock. In a delete, a value
// that does not fit is left out, since refusing it would leave the row alive.
func (t *table) arrays(batch *destinations.Batch, fields []warehouse.Field) ([][]byte, error) {
	arrays, readings := make([][]byte, len(fields)), make([]reading, len(fields))
	for i, c := range t.columns {
		arrays[i], readings[i] = newTextArray(fields[i].Values), c.reading()
	}
	order := make([]int, len(batch.Records))
	for row := range order {
		order[row] = row
	}
	slices.SortFunc(order, func(a, b int) int { return strings.Compare(batch.Records[a].ID, batch.Records[b].ID) })

	for _, row := range order {
		for i := range t.columns {
			c, value, text, err := &t.columns[i], fields[i].Values[row], "", error(nil)
			if value != nil {
				text, err = readings[i](value)
			} else if c.notNull {
				err = warehouse.ErrNull
			}
			if err != nil {
				if _, isOwn := ownTypes[fields[i].Name]; isOwn || !batch.Records[row].IsDeleted {
					return nil, warehouse.Misfit(batch.Records[row].ID, c.Column, value, err)
				}
			}
			arrays[i] = appendElement(arrays[i], text, value == nil || err != nil)
		}
	}
	return arrays, nil
}

// newTextArray begins a text[] in PostgreSQL's binary form, with room for values.
// The driver would make it too, with several allocations for each element.
func newTextArray(values [][]byte) []byte {
	const dimensions, mayHaveNulls, lowerBound = 1, 1, 1
	header := [...]uint32{dimensions, mayHaveNulls, pgtype.TextOID, uint32(len(values)), lowerBound}
	size := 4 * (len(header) + len(values))
	for _, value := range values {
		size += len(value)
	}
	array := make([]byte, 0, size)
	for _, word := range header {
		array = binary.BigEndian.AppendUint32(array, word)
	}
	return array
}

func appendElement(array []byte, text string, isNull bool) []byte {
	if isNull {
		return binary.BigEndian.AppendUint32(array, math.MaxUint32)
	}
	return append(binary.BigEndian.AppendUint32(array, uint32(len(text))), text...)
}
