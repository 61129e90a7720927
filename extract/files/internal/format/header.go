package format

import (
	"bytes"
	"slices"
	"strings"

	"github.com/waybill/waybill/internal/names"
)

// sampleRows is how many rows that are not blank are searched for the header.
const sampleRows = 100

var null = []byte("null")

type sampleRow struct {
	line   int
	cells  []string
	filled int // cells that are not blank
}

func newSampleRow(line int, cells [][]byte) sampleRow {
	row := sampleRow{line: line, cells: make([]string, len(cells))}
	for i, cell := range cells {
		if row.cells[i] = string(cell); len(bytes.TrimSpace(cell)) > 0 {
			row.filled++
		}
	}
	return row
}

func (r sampleRow) has(i int) bool { return i < len(r.cells) && strings.TrimSpace(r.cells[i]) != "" }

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
	below  []sampleRow
	hasKey bool
}

// findHeader returns the row that has the key's columns, or else a guess.
func findHeader(rows []sampleRow, key []string) header {
	var h header
	for i, row := range rows {
		lacks := func(name string) bool { return names.Index(row.cells, name) < 0 }
		if len(key) == 0 || slices.ContainsFunc(key, lacks) || insideTable(rows[:i], row) {
			continue
		}
		// A title may mention the key too, but is narrower than the header.
		if !h.hasKey || h.filled < row.filled && !tableFollows(h, row) {
			h = header{row, rows[i+1:], true}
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
		if usual := filled[len(rows)/2]; row.filled >= usual || row.filled > 2 && row.filled == usual-1 {
			return header{row, rows[i+1:], false}
		}
	}
	return h
}

// tableFollows reports whether a later row that has the key's name in it is
// one of h's rows: it fits under h, or follows a row that does.
func tableFollows(h header, later sampleRow) bool {
	if h.filled == 1 && later.filled > 2 {
		return false
	}
	return len(later.cells) <= len(h.cells) || h.below[0].line != later.line && len(h.below[0].cells) == len(h.cells)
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
