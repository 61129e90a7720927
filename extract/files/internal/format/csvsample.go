package format

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/waybill/waybill/internal/transform/setting"
)

// hiveSeparator is Hive's, unless a table has another.
const hiveSeparator = 1

// separators returns those that a text may have, the likeliest first. It passes
// over a line that names one.
func (r *Reader) separators(t *text, k kind) []byte {
	separators := []byte(",;\t|")
	if k == tsvKind {
		separators = []byte("\t,;|")
	}
	n, _ := firstLine(t.rest, true)
	if bytes.IndexByte(t.rest[:n], hiveSeparator) >= 0 {
		separators = append(separators, hiveSeparator)
	}
	// Excel's own way to name the separator.
	if line := bytes.Trim(t.rest[:n], "\"\r\n"); n < len(`"sep=;"`)+3 && len(line) == 5 && bytes.EqualFold(line[:4], []byte("sep=")) && isSeparator(line[4]) {
		separators, t.rest, t.line = []byte{line[4]}, t.rest[n:], 2
	}
	if r.dialect.separator != 0 {
		return []byte{r.dialect.separator}
	}
	return separators
}

// trial is what one separator makes of the start of a text.
type trial struct {
	header
	dialect dialect
	// enough is false if the text at hand has fewer rows than a sample.
	enough bool
	err    error
}

// findSeparator tries each separator on the start of the text.
func (r *Reader) findSeparator(t *text, separators []byte, key []string) (trial, error) {
	for {
		var best trial
		var first error
		trials, enough := make([]trial, len(separators)), true
		for i, separator := range separators {
			trials[i] = r.try(t, separator, key)
			if first == nil || errors.Is(trials[i].err, errTooManyColumns) {
				first = trials[i].err
			}
			if enough = enough && trials[i].enough; trials[i].beats(best.header) {
				best = trials[i]
			}
		}
		// A very wide header, and a few rows after it, must be in the sample.
		if !enough && len(best.below) < 2 && len(t.rest) < maxRowBytes/4 || !enough && best.cells == nil {
			if err := t.more(); err != nil {
				return best, err
			}
			continue
		}
		// A header that could not be read explains why none was found.
		unreadable := errors.Is(first, errEncoding) || errors.Is(first, errTooManyColumns) || len(best.cells) == 1 && setting.Of(first).Key == "separator"
		switch {
		case unreadable && !best.hasKey, first != nil && best.cells == nil:
			return best, first
		case best.cells == nil:
			return best, errEmpty
		case len(key) == 0, best.absent:
			return settleSeparator(best, trials)
		}
		return best, nil
	}
}

func (r *Reader) try(t *text, separator byte, key []string) trial {
	result := trial{dialect: r.dialect}
	result.dialect.separator = separator
	var rows []sampleRow
	rows, result.enough, result.err = sampleCSV(*t, result.dialect)
	if r.layout.headerless() {
		result.header = numbered(rows, usualWidth(rows))
	} else {
		result.header = findHeader(rows, key)
	}
	result.delimited = true
	return result
}

// settleSeparator is for a file with no name to tell the separator by. If two
// divide its rows as evenly, as in 1;2,5, only a tab or the like is sure.
func settleSeparator(best trial, trials []trial) (trial, error) {
	for _, other := range trials {
		a, b := best.dialect.separator, other.dialect.separator
		switch {
		case a == b, a < ' ', best.support() == 0, other.support() != best.support():
		case b < ' ':
			return other, nil
		case best.absent, other.filled == best.filled:
			return best, setting.Errorf("separator", "is ambiguous: both %q and %q divide its lines evenly; set separator to one of them", string(a), string(b))
		}
	}
	return best, nil
}

var errSampleEnds = errors.New("the sample ends")

type noMore struct{}

func (noMore) Read([]byte) (int, error) { return 0, errSampleEnds }

// sampleCSV returns the first rows that are not blank. All is false if the
// text at hand has fewer than the file. The error is the first that it met.
func sampleCSV(t text, d dialect) (rows []sampleRow, all bool, first error) {
	// A copy, so that the scanner's attempt to read on moves nothing.
	t.from, t.buffer = noMore{}, bytes.Clone(t.rest)
	t.rest, t.buffer = t.buffer, append(t.buffer, 0)
	d.nulls = nil // A column may be named NA.
	s := newCSVScanner(&t, d)
	for len(rows) < sampleRows {
		switch err := s.next(); {
		case errors.Is(err, errSampleEnds):
			return rows, false, first
		case errors.Is(err, io.EOF):
			return rows, true, first
		case err != nil:
			return rows, true, err
		case s.malformed != nil && first == nil:
			first = fmt.Errorf("line %d: %w", s.start, s.malformed)
		case !blank(s.cells):
			row := newSampleRow(s.start, s.cells)
			s.noteQuotes(&row)
			rows = append(rows, row)
		}
	}
	return rows, true, first
}
