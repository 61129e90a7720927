package format

import (
	"context"
	"errors"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/transform/names"
	"github.com/waybill/waybill/internal/transform/setting"
)

// Sheets lists a workbook's visible sheets. Another kind of file has none.
func (r *Reader) Sheets(ctx context.Context, f File) (sheets []string, _ error) {
	if k, err := r.kindOf(f); k != xlsxKind {
		return nil, err
	}
	f, release, err := decompress(f)
	if err != nil {
		return nil, err
	}
	defer release()
	f, remove, err := seekable(f)
	if err != nil {
		return nil, err
	}
	defer remove()
	w, err := openWorkbook(ctx, f)
	if err != nil {
		return nil, err
	}
	for _, sheet := range w.sheets {
		if !sheet.hidden {
			sheets = append(sheets, sheet.name)
		}
	}
	return sheets, nil
}

func (r *Reader) readXLSX(ctx context.Context, f File, key []string, sink extract.Sink) error {
	w, err := openWorkbook(ctx, f)
	if err != nil {
		return err
	}
	// With a key of added columns alone, or no header, nothing tells one sheet from another.
	o, added := sink.(*origin)
	sheet, h, err := w.findSheet(r.sheet, key, r.layout.headerless(), r.layout.headerless() || added && o.keyed && len(key) == 0)
	if err != nil {
		return err
	}
	if h, err = r.layout.settle(h, key, f); err != nil {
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
			if table.values[i] = null; place < len(row.values) && !r.dialect.isNull(row.texts[place]) {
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
// key, or else the first that has anything, which must be the only one if sole.
func (w *workbook) findSheet(name string, key []string, headerless, sole bool) (sheetRef, header, error) {
	sheets := w.sheets
	if name != "" {
		known := make([]string, len(sheets))
		for i, sheet := range sheets {
			known[i] = sheet.name
		}
		i := names.Index(known, name)
		if i < 0 {
			return sheetRef{}, header{}, setting.Errorf("sheet", "has no sheet %q%s", name, names.Hint(known, name))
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
		size, width := 0, 0
		err := w.rows(sheet, func(row *sheetRow) error {
			rows, size = append(rows, newSampleRow(row.line, row.texts)), size+len(row.out)
			width = max(width, len(row.texts))
			if len(rows) == sampleRows || size > maxRowBytes {
				return errSampleEnds
			}
			return nil
		})
		if err != nil && !errors.Is(err, errSampleEnds) {
			return found, best, err
		}
		h := numbered(rows, width)
		if !headerless {
			h = findHeader(rows, key)
		}
		switch {
		case sole && h.cells != nil && best.cells != nil:
			return found, best, setting.Errorf("sheet", "the sheets %q and %q both have rows; set sheet to one of them", found.name, sheet.name)
		case h.hasKey && best.hasKey:
			return found, best, setting.Errorf("sheet", "the sheets %q and %q both have the key's columns; set sheet to one of them", found.name, sheet.name)
		case h.hasKey, best.cells == nil:
			found, best = sheet, h
		}
	}
	if best.cells == nil {
		return found, best, errEmpty
	}
	return found, best, nil
}
