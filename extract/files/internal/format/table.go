package format

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/names"
	"github.com/waybill/waybill/schemas"
)

// table maps the cells of a row to columns.
type table struct {
	header []string
	places []int // of each column among the cells, ascending
	reach  int   // the cells that a row needs to have every column
	values [][]byte
}

// begin names the columns and starts the sink's part.
func (h header) begin(file string, key []string, t schemas.Type, sink extract.Sink, advice string) (*table, error) {
	result := &table{header: h.cells}
	taken := map[string]int{} // the last suffix tried for each name
	for _, cell := range h.cells {
		taken[strings.TrimSpace(cell)] = 0
	}
	var columns []schemas.Column
	var known []string
	for i, cell := range h.cells {
		name := strings.TrimSpace(cell)
		if name == "" {
			if !slices.ContainsFunc(h.below, func(row sampleRow) bool { return row.has(i) }) {
				continue
			}
			name = fmt.Sprint("column_", i+1)
		}
		for base, clash := name, taken[name] > 0; clash; _, clash = taken[name] {
			taken[base]++
			name = fmt.Sprint(base, "_", taken[base])
		}
		taken[name] = 1
		columns, known = append(columns, schemas.Column{Name: name, Type: t}), append(known, name)
		result.places, result.reach = append(result.places, i), i+1
	}
	result.values = make([][]byte, len(columns))
	if err := sink.Begin(extract.Part{File: file, Columns: columns}); err != nil {
		return nil, err
	}
	for _, name := range key {
		if names.Index(known, name) < 0 {
			return nil, fmt.Errorf("no header has the column %q (%s)%s", name, advice, names.Hint(known, name))
		}
	}
	return result, nil
}

// isHeader recognises the header again, as in files that were joined.
func (t *table) isHeader(cells [][]byte) bool {
	if len(cells) != len(t.header) || len(t.places) < 2 {
		return false
	}
	for i, cell := range cells {
		if string(bytes.TrimPrefix(cell, []byte("\ufeff"))) != t.header[i] {
			return false
		}
	}
	return true
}

// stray fails if a row has a value that belongs to no column.
func (t *table) stray(cells [][]byte) error {
	if len(cells) == len(t.places) && len(cells) == t.reach {
		return nil
	}
	places := t.places
	for i, cell := range cells {
		if len(places) > 0 && places[0] == i {
			places = places[1:]
		} else if len(bytes.TrimSpace(cell)) > 0 {
			return fmt.Errorf("cell %d has a value, but the header has no name above it; name that column, or clear the cell", i+1)
		}
	}
	return nil
}
