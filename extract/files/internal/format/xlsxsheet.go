package format

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/waybill/waybill/schemas"
)

// sheetRow has a row's cells up to the last that is not empty.
type sheetRow struct {
	line int
	// values are JSON, or nil for a cell that failed; texts are as in a CSV file.
	values, texts [][]byte
	failure       error

	out []byte
	raw []byte // the current cell's content
}

// rows visits the rows that are not blank.
func (w *workbook) rows(sheet sheetRef, visit func(*sheetRow) error) error {
	var row sheetRow
	return w.scan(sheet.part, math.MaxUint64, func(p *xmlPart, e xml.StartElement) error {
		if e.Name.Local != "row" || p.depth != 3 {
			return nil
		}
		row.line++
		if line, err := strconv.Atoi(attribute(e, "r")); err == nil {
			if line < row.line {
				return damaged(errors.New("its rows are out of order"))
			}
			row.line = line
		}
		row.values, row.texts, row.out, row.failure = row.values[:0], row.texts[:0], row.out[:0], nil
		for column := -1; p.depth >= 3; {
			token, err := p.next()
			if cell, ok := token.(xml.StartElement); ok && cell.Name.Local == "c" {
				column = columnOf(attribute(cell, "r"), column+1)
				err = w.cell(p, cell, column, &row)
			}
			if err != nil {
				return fmt.Errorf("row %d: %w", row.line, err)
			}
		}
		if blank(row.texts) && row.failure == nil {
			return nil
		}
		return visit(&row)
	})
}

// columnOf counts from 0. A cell without a reference follows the one before.
func columnOf(reference string, next int) int {
	n := 0
	for _, c := range []byte(reference) {
		if c &^= 'a' - 'A'; c < 'A' || c > 'Z' || n > maxColumns {
			break
		}
		n = n*26 + int(c-'A'+1)
	}
	if n == 0 {
		return next
	}
	return n - 1
}

func (w *workbook) cell(p *xmlPart, e xml.StartElement, column int, row *sheetRow) error {
	var inValue, hasValue, inline, formula bool
	row.raw = row.raw[:0]
	for depth := p.depth; p.depth >= depth; {
		token, err := p.next()
		switch t := token.(type) {
		case xml.StartElement:
			inValue, formula = t.Name.Local == "v", formula || t.Name.Local == "f"
			if hasValue = hasValue || inValue; t.Name.Local == "is" {
				// Some writers put a number beside the text, which is what a spreadsheet shows.
				inline = true
				row.raw, err = p.appendText(row.raw[:0])
			}
		case xml.EndElement:
			inValue = false
		case xml.CharData:
			if inValue && !inline {
				row.raw = append(row.raw, t...)
			}
		}
		if err != nil {
			return err
		}
		if len(row.out)+len(row.raw) > maxRowBytes {
			return errRowTooLong
		}
	}
	kind, start := attribute(e, "t"), len(row.out)
	if inline {
		kind = "inlineStr"
	}
	var value []byte
	switch {
	case len(row.raw) == 0 && formula && (kind != "str" || !hasValue):
		row.failure = fmt.Errorf("cell %d has a formula that was never calculated; open the workbook in a spreadsheet and save it", column+1)
	case len(row.raw) == 0:
		return nil
	default:
		var ok bool
		if row.out, ok = w.appendCell(row.out, row.raw, kind, attribute(e, "s")); !ok {
			return damaged(fmt.Errorf("cell %d does not hold what its type says, or refers to a text or style that is missing", column+1))
		}
		if value = row.out[start:len(row.out):len(row.out)]; string(value) == `""` {
			return nil
		}
	}
	if column >= maxColumns || column < len(row.values) {
		return damaged(errors.New("its cells are out of order"))
	}
	for len(row.values) < column {
		row.values, row.texts = append(row.values, null), append(row.texts, nil)
	}
	row.values, row.texts = append(row.values, value), append(row.texts, schemas.Text(value))
	return nil
}

func (w *workbook) appendCell(dst, raw []byte, kind, styleIndex string) ([]byte, bool) {
	switch kind {
	case "s":
		i, err := strconv.Atoi(string(bytes.TrimSpace(raw)))
		if err != nil || i < 0 || i >= len(w.ends)-1 {
			return dst, false
		}
		return schemas.AppendString(dst, w.shared[w.ends[i]:w.ends[i+1]]), true
	case "b":
		b, err := strconv.ParseBool(string(bytes.TrimSpace(raw)))
		return strconv.AppendBool(dst, b), err == nil
	case "str":
		return schemas.AppendString(dst, unescape(raw, 0)), true
	case "", "n":
		var style numberStyle
		if i, _ := strconv.Atoi(styleIndex); i >= 0 && i < len(w.styles) {
			style = w.styles[i]
		} else if i > 0 && w.styleless {
			return dst, false // It may be a date.
		}
		return w.appendNumber(dst, string(bytes.TrimSpace(raw)), style)
	default:
		// Inline text, an ISO 8601 date, or an error such as #N/A.
		return schemas.AppendString(dst, raw), true
	}
}
