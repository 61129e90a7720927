package postgres

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/destinations/internal/warehouse"
)

// upsert is the one statement that writes a batch, bound as a text array for
// each column. Rows go in key order, so that concurrent batches take their
// locks in one order and cannot deadlock.
func (t *table) upsert() string {
	var targets, values, arrays, aliases, updates []string
	provider, id, version := quote(t.columns[0].Name), quote(t.columns[1].Name), quote(t.columns[2].Name)
	for i, c := range t.columns {
		name, value := quote(c.Name), fmt.Sprintf("batch.c%d::%s", i, c.cast)
		if _, isOwn := ownTypes[strings.ToLower(c.Name)]; c.notNull && !isOwn {
			// Only a delete gets here with a null, and it keeps what the row had.
			value = fmt.Sprintf("coalesce(%s, (SELECT kept.%s FROM %s kept WHERE kept.%s = batch.c0 AND kept.%s = batch.c1))", value, name, t.name, provider, id)
		}
		targets, values = append(targets, name), append(values, value)
		arrays, aliases = append(arrays, fmt.Sprintf("$%d::text[]", i+1)), append(aliases, fmt.Sprintf("c%d", i))
		if i > 1 {
			updates = append(updates, name+" = excluded."+name)
		}
	}
	list := func(parts []string) string { return strings.Join(parts, ", ") }
	return fmt.Sprintf(`INSERT INTO %s AS stored (%s) SELECT %s FROM unnest(%s) AS batch (%s) ORDER BY batch.c1 COLLATE "C"
ON CONFLICT (%s, %s) DO UPDATE SET %s WHERE stored.%[9]s < excluded.%[9]s OR stored.%[9]s IS NULL`,
		t.name, list(targets), list(values), list(arrays), list(aliases), provider, id, list(updates), version)
}

// arrays returns the arguments of upsert. In a delete, a value that does not
// fit is left out, since refusing it would leave the row alive.
func (t *table) arrays(batch *destinations.Batch, fields []warehouse.Field) ([]any, error) {
	arrays := make([]any, len(fields))
	for i, c := range t.columns {
		read, texts := c.reading(), make(pgtype.FlatArray[pgtype.Text], len(batch.Records))
		_, isOwn := ownTypes[fields[i].Name]
		for row, value := range fields[i].Values {
			var err error
			if value != nil {
				texts[row].String, err = read(value)
				texts[row].Valid = err == nil
			} else if c.notNull {
				err = warehouse.ErrNull
			}
			if record := batch.Records[row]; err != nil && (isOwn || !record.IsDeleted) {
				return nil, warehouse.Misfit(record.ID, c.Column, value, err)
			}
		}
		arrays[i] = texts
	}
	return arrays, nil
}
