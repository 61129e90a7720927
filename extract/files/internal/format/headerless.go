package format

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/waybill/waybill/internal/transform/convert"
	"github.com/waybill/waybill/internal/transform/names"
	"github.com/waybill/waybill/internal/transform/setting"
)

// layout is what a dataset says of the header of a CSV file or a sheet.
type layout struct {
	// header is nil if the dataset does not say whether there is one.
	header *bool
	// rowNames means that the header has no cell above the first column.
	rowNames bool
}

func (l layout) headerless() bool { return l.header != nil && !*l.header }

func placeName(i int) string { return fmt.Sprint("column_", i+1) }

// numbered is the header of rows that have none.
func numbered(rows []sampleRow, width int) header {
	h := header{below: rows, absent: true}
	for i := range width {
		h.cells = append(h.cells, placeName(i))
	}
	h.filled, h.reach = width, width
	return h
}

// usualWidth is the number of cells that the most rows have.
func usualWidth(rows []sampleRow) (usual int) {
	counts := map[int]int{}
	for _, row := range rows {
		if counts[len(row.cells)]++; counts[len(row.cells)] > counts[usual] {
			usual = len(row.cells)
		}
	}
	return usual
}

// settle applies the layout to the header that was found. Without a key to tell
// the header by, it refuses one that may be the first row of data.
func (l layout) settle(h header, key []string, f File) (header, error) {
	if h.absent {
		return h, nil
	}
	if len(key) == 0 && l.header == nil && h.looksLikeData() {
		return h, setting.Advice{Key: "header", Value: "false"}.Errorf(
			"line %d is ambiguous: it may name the columns, but looks like the rows below it; set header: false if the file has no header, or else header: true", h.line)
	}
	if len(key) == 0 && h.above > 0 {
		f.notice(setting.Errorf("header", "line %d was taken for the header, and what stands above it was skipped; if the file has no header, set header: false", h.line))
	}
	if l.rowNames {
		h.cells, h.reach = slices.Insert(h.cells, 0, ""), h.reach+1
	}
	return h, nil
}

var placeNames = regexp.MustCompile(`(?i)^column_\d+$`)

// hint guesses why a header lacks a column.
func (h header) hint(key []string) error {
	quoted := func(name string) bool { return names.Index(h.cells, "'"+strings.TrimSpace(name)+"'") >= 0 }
	switch {
	case h.absent:
		return setting.Errorf("header", "with header: false, columns are named by their place")
	case h.hasKey:
		return nil
	case slices.ContainsFunc(key, quoted):
		return setting.Advice{Key: "quote", Value: "single"}.Errorf("if cells stand between single quotes, set quote: single")
	case slices.ContainsFunc(key, placeNames.MatchString), len(h.cells) > 1 && h.looksLikeData():
		return setting.Advice{Key: "header", Value: "false"}.Errorf("if the file has no header, set header: false, which names the columns column_1, column_2 and so on")
	case len(h.cells) == 1 && h.delimited:
		return setting.Errorf("separator", "if the file has several columns, set separator; if it has no header, set header: false")
	case len(key) > 0:
		return setting.Errorf("primary_key_column", "a file without a header needs header: false, and one without a key primary_key_column: [_file, _line]")
	}
	return nil
}

// looksLikeData reports whether the header's cells are of a kind with those
// below them: 7 above numbers, or a value that comes again. A single word above
// numbers, dates or addresses settles that it is a header.
func (h header) looksLikeData() bool {
	alike := false
	for i, name := range h.cells {
		name = strings.TrimSpace(name)
		if name == "" || convert.LooksNull([]byte(name)) {
			continue
		}
		kinds, values, years := map[string]int{}, 0, 0
		for _, row := range h.below {
			if !row.has(i) || convert.LooksNull([]byte(row.cells[i])) || slices.Equal(row.cells, h.cells) {
				continue
			}
			value := strings.TrimSpace(row.cells[i])
			kinds[kindOfValue(value)]++
			values, alike = values+1, alike || value == name
			if year.MatchString(value) {
				years++
			}
		}
		own := kindOfValue(name)
		for kind, count := range kinds {
			switch {
			case kind == "" || 10*count < 9*values:
			case kind != own:
				return false
			case !year.MatchString(name) || 2*years > values: // Years often name columns of amounts.
				alike = true
			}
		}
		alike = alike || len(h.below) == 0 && own == "number" && !year.MatchString(name)
	}
	return alike
}

var (
	year       = regexp.MustCompile(`^(19|20)\d\d$`)
	number     = regexp.MustCompile(`^[-+(]?\p{Sc}?\d[\d.,]*([eE][-+]?\d+)?[%)]?$`)
	identifier = regexp.MustCompile(`^[0-9a-fA-F-]{24,}$`)
	digitRuns  = regexp.MustCompile(`\d+`)
	letterRuns = regexp.MustCompile(`\pL+`)
)

// kindOfValue is empty for plain words, and otherwise the same for values of one form.
func kindOfValue(value string) string {
	switch {
	case number.MatchString(value):
		return "number"
	case identifier.MatchString(value):
		return "identifier"
	case strings.Contains(value, "@"):
		return "address"
	case !digitRuns.MatchString(value):
		return ""
	}
	return digitRuns.ReplaceAllString(letterRuns.ReplaceAllString(value, "a"), "9")
}
