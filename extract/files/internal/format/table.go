package format

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/transform/names"
	"github.com/waybill/waybill/schemas"
)

// table maps the cells of a row to columns.
type table struct {
	header sampleRow
	key    []string
	names  [][]byte
	places []int // of each column among the cells, ascending
	reach  int   // the cells that a row needs to have every column
	values [][]byte
}

// begin names the columns and starts the sink's part.
func (h header) begin(file string, key []string, t schemas.Type, sink extract.Sink, advice string) (*table, error) {
	result := &table{header: h.sampleRow, key: key}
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
		result.names = append(result.names, []byte(name))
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

// isHeader recognises the header again, as in files that were joined. It fails
// for one with other columns, under which every row would be misread.
func (t *table) isHeader(line int, cells [][]byte) (bool, error) {
	if len(t.places) < 2 || !t.hasName(cells, t.places[0]) && !t.hasName(cells, t.places[1]) {
		return false, nil
	}
	row := newSampleRow(line, cells)
	if slices.EqualFunc(row.cells[:row.reach], t.header.cells[:t.header.reach], names.Same) {
		return true, nil
	}
	if row.hasAll(t.key) && row.resembles(t.header) {
		return false, fmt.Errorf("line %d is another header, whose columns are not those of line %d; put each table in a file of its own", line, t.header.line)
	}
	return false, nil
}

// hasName reports whether a cell holds any column's name. It is for every row,
// so it does not allocate.
func (t *table) hasName(cells [][]byte, place int) bool {
	if place >= len(cells) {
		return false
	}
	cell := bytes.TrimSpace(cells[place])
	return slices.ContainsFunc(t.names, func(name []byte) bool { return len(name) == len(cell) && bytes.EqualFold(name, cell) })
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
