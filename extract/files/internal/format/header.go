package format

import (
	"bytes"
	"slices"
	"strings"

	"github.com/waybill/waybill/internal/transform/names"
)

// sampleRows is how many rows that are not blank are searched for the header.
const sampleRows = 100

var null = []byte("null")

type sampleRow struct {
	line   int
	cells  []string
	filled int // cells that are not blank
	reach  int // cells up to the last of those
	// A row needsQuotes if it has a separator or a doubled quote inside them.
	quoted, needsQuotes bool
}

func newSampleRow(line int, cells [][]byte) sampleRow {
	row := sampleRow{line: line, cells: make([]string, len(cells))}
	for i, cell := range cells {
		if row.cells[i] = string(cell); len(bytes.TrimSpace(cell)) > 0 {
			row.filled, row.reach = row.filled+1, i+1
		}
	}
	return row
}

func (r sampleRow) has(i int) bool { return i < len(r.cells) && strings.TrimSpace(r.cells[i]) != "" }

func (r sampleRow) hasAll(columns []string) bool {
	return !slices.ContainsFunc(columns, func(name string) bool { return names.Index(r.cells, name) < 0 })
}

// resembles reports whether a row has most of a header's names, and at least two.
func (r sampleRow) resembles(header sampleRow) bool {
	unseen := map[string]bool{}
	for _, cell := range header.cells {
		unseen[names.Fold(cell)] = true
	}
	delete(unseen, "")
	all := len(unseen)
	for _, cell := range r.cells {
		delete(unseen, names.Fold(cell))
	}
	shared := all - len(unseen)
	return shared >= 2 && shared > len(unseen)
}

func blank(cells [][]byte) bool {
	for _, cell := range cells {
		if len(bytes.TrimSpace(cell)) > 0 {
			return false
		}
	}
	return true
}

// header is the row of a CSV file or a sheet that names its columns. It has
// no cells if there are no rows.
type header struct {
	sampleRow
	above  int // rows that are not blank
	below  []sampleRow
	hasKey bool
	// absent means that the file has none, and the cells are made up.
	absent bool
	// delimited tells text from a sheet.
	delimited bool
}

// findHeader returns the row that has the key's columns, or else a guess.
func findHeader(rows []sampleRow, key []string) header {
	var h header
	for i, row := range rows {
		if len(key) == 0 || !row.hasAll(key) || insideTable(rows[:i], row) {
			continue
		}
		// A title may mention the key too, but is narrower than the header.
		if !h.hasKey || h.filled < row.filled && !tableFollows(h, row) {
			h = header{sampleRow: row, above: i, below: rows[i+1:], hasKey: true}
		}
	}
	if h.hasKey {
		return h
	}
	// Titles fill fewer cells than most rows do.
	filled := make([]int, len(rows))
	for i, row := range rows {
		filled[i] = row.filled
	}
	slices.Sort(filled)
	for i, row := range rows {
		// Data frames are written with no name above their index.
		usual, indexed := filled[len(rows)/2], !row.has(0) && row.reach == row.filled+1
		if row.filled >= usual || row.filled == usual-1 && (row.filled > 2 || indexed && rows[len(rows)/2].has(0)) {
			return header{sampleRow: row, above: i, below: rows[i+1:]}
		}
	}
	return h
}

// tableFollows reports whether a later row that has the key's name in it lies
// in h's table, and h is no title. Spreadsheets pad a title with empty cells, so
// widths go by the last that is filled.
func tableFollows(h header, later sampleRow) bool {
	i := slices.IndexFunc(h.below, func(row sampleRow) bool { return row.line == later.line })
	switch {
	case h.filled == 1 && later.filled > 2:
		return false
	case later.reach <= h.reach:
		return true
	case i == 0:
		return false
	case later.resembles(h.sampleRow):
		return true
	}
	// Lines such as "Sorted by,id" end at a blank one, and a wider table begins.
	apart := h.below[i-1].line < later.line-1 && i+1 < len(h.below) && h.below[i+1].reach > h.reach
	return h.below[0].reach == h.reach && !apart
}

// insideTable reports whether a row continues a table that began above it, so
// that a cell in it that equals the key's name is data.
func insideTable(above []sampleRow, row sampleRow) bool {
	if row.filled < 3 || len(above) < 2 {
		return false
	}
	a, b := above[len(above)-2], above[len(above)-1]
	return a.line == row.line-2 && a.filled >= row.filled && b.filled >= row.filled
}

// beats compares the headers that two separators give.
func (h header) beats(other header) bool {
	switch {
	case h.cells == nil, other.cells == nil:
		return h.cells != nil
	case h.hasKey != other.hasKey:
		return h.hasKey
	case !h.hasKey && h.support() != other.support():
		return h.support() > other.support()
	}
	return h.filled > other.filled
}

// support counts the rows that the separator splits as it does the header.
func (h header) support() int {
	if len(h.cells) == 1 {
		return 0
	}
	n := 1
	for _, row := range h.below {
		if len(row.cells) == len(h.cells) {
			n++
		}
	}
	return n
}

// width is the most cells that a row may have: more than the header's only if
// every row of the sample ends in the same spare separators.
func (h header) width() int {
	if len(h.below) < 2 {
		return len(h.cells)
	}
	width := len(h.below[0].cells)
	if slices.ContainsFunc(h.below, func(row sampleRow) bool { return len(row.cells) != width }) {
		return len(h.cells)
	}
	return max(width, len(h.cells))
}

// padded reports whether a space follows every separator, as in "id, name".
func (h header) padded() bool {
	bare := func(cell string) bool { return cell != "" && cell[0] != ' ' }
	if len(h.cells) < 2 || slices.ContainsFunc(h.cells[1:], bare) {
		return false
	}
	// Quoted cells have already lost their padding, so one cell must do.
	return !slices.ContainsFunc(h.below, func(row sampleRow) bool {
		return slices.ContainsFunc(row.cells[1:], bare) && !slices.ContainsFunc(row.cells[1:], func(cell string) bool { return cell != "" && !bare(cell) })
	})
}
