package format

import (
	"context"
	"errors"
	"fmt"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/transform/names"
)

func readXLSX(ctx context.Context, f File, sheetName string, key []string, sink extract.Sink) error {
	w, err := openWorkbook(ctx, f)
	if err != nil {
		return err
	}
	sheet, h, err := w.findSheet(sheetName, key)
	if err != nil {
		return err
	}
	table, err := h.begin(f.Name, key, "", sink, "check primary_key_column and sheet")
	if err != nil {
		return err
	}
	return w.rows(sheet, func(row *sheetRow) error {
		if row.line <= h.line {
			return nil
		}
		if again, err := table.isHeader(row.line, row.texts); again || err != nil {
			return err
		}
		for i, place := range table.places {
			if table.values[i] = null; place < len(row.values) {
				table.values[i] = row.values[place]
			}
		}
		if row.failure == nil {
			row.failure = table.stray(row.texts)
		}
		if row.failure != nil {
			return sink.Fail(row.line, table.values, row.failure)
		}
		return sink.Row(row.line, table.values)
	})
}

// findSheet returns the named sheet, or the one visible sheet that has the
// key, or else the first that has anything.
func (w *workbook) findSheet(name string, key []string) (sheetRef, header, error) {
	sheets := w.sheets
	if name != "" {
		known := make([]string, len(sheets))
		for i, sheet := range sheets {
			known[i] = sheet.name
		}
		i := names.Index(known, name)
		if i < 0 {
			return sheetRef{}, header{}, fmt.Errorf("has no sheet %q%s", name, names.Hint(known, name))
		}
		sheets = sheets[i : i+1]
	}
	var found sheetRef
	var best header
	seen := map[string]bool{}
	for _, sheet := range sheets {
		if sheet.hidden && name == "" || seen[sheet.part] {
			continue
		}
		seen[sheet.part] = true
		var rows []sampleRow
		size := 0
		err := w.rows(sheet, func(row *sheetRow) error {
			rows, size = append(rows, newSampleRow(row.line, row.texts)), size+len(row.out)
			if len(rows) == sampleRows || size > maxRowBytes {
				return errSampleEnds
			}
			return nil
		})
		if err != nil && !errors.Is(err, errSampleEnds) {
			return found, best, err
		}
		switch h := findHeader(rows, key); {
		case h.hasKey && best.hasKey:
			return found, best, fmt.Errorf("the sheets %q and %q both have the key's columns; set sheet to one of them", found.name, sheet.name)
		case h.hasKey, best.cells == nil:
			found, best = sheet, h
		}
	}
	if best.cells == nil {
		return found, best, errEmpty
	}
	return found, best, nil
}
