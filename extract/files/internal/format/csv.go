package format

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/schemas"
)

// readCSV reads delimited text whose separator is one of those given.
func readCSV(name string, t *text, separators []byte, key []string, sink extract.Sink) error {
	if n, _ := firstLine(t.rest, true); n < len(`"sep=;"`)+3 {
		// Excel's own way to name the separator.
		line := bytes.Trim(t.rest[:n], "\"\r\n")
		if len(line) == 5 && bytes.EqualFold(line[:4], []byte("sep=")) && isSeparator(line[4]) {
			if len(separators) > 1 {
				separators = []byte{line[4]}
			}
			t.rest, t.line = t.rest[n:], 2
		}
	}
	s, h, err := findSeparator(t, separators, key)
	if err != nil {
		return err
	}
	table, err := h.begin(name, key, schemas.String, sink, "check primary_key_column and separator")
	if err != nil {
		return err
	}
	s.padded = h.padded()
	width, skipped := h.width(), 0
	var out []byte
	for {
		if err := s.next(); err == io.EOF { //nolint:errorlint // a wrapped EOF is a lost connection
			return nil
		} else if err != nil {
			return err
		}
		if s.start <= h.line {
			continue
		}
		again, err := table.isHeader(s.start, s.cells)
		if err != nil {
			return err
		}
		cause := s.malformed
		switch n := len(s.cells); {
		case cause != nil:
		case again, blank(s.cells):
			if skipped++; skipped > maxSkippedRows {
				return fmt.Errorf("line %d: the file has more than %d empty rows; remove them", s.start, maxSkippedRows)
			}
			continue
		case n < table.reach && !s.ended:
			return fmt.Errorf("line %d: the file ends after %d of %d cells, so it may be cut short; export it again, or remove that line", s.start, n, table.reach)
		case n < table.reach, n > width:
			// Even an empty extra cell may mean that the others have shifted.
			cause = fmt.Errorf("the line has %d cells and the header %d; put quotes round any cell with %q in it, and give every column a cell", n, len(h.cells), s.separator)
		default:
			cause = cmp.Or(table.stray(s.cells), checkEscapedSize(s.cells))
		}
		if cause != nil {
			// No cell of such a line can be trusted to be the key.
			if err := sink.Fail(s.start, nil, cause); err != nil {
				return err
			}
			continue
		}
		out = out[:0]
		for i, place := range table.places {
			if cell := s.cells[place]; len(cell) == 0 {
				table.values[i] = null
			} else {
				start := len(out)
				out = schemas.AppendString(out, cell)
				table.values[i] = out[start:len(out):len(out)]
			}
		}
		if err := sink.Row(s.start, table.values); err != nil {
			return err
		}
	}
}

// checkEscapedSize fails a row that JSON's escapes, six bytes for a control
// character, would take past the limit on records, before that much is made.
func checkEscapedSize(cells [][]byte) error {
	size := 0
	for _, cell := range cells {
		size += len(cell)
	}
	if size <= extract.MaxRecordBytes/6 {
		return nil
	}
	for _, cell := range cells {
		for _, c := range cell {
			if c < ' ' && c != '\n' && c != '\r' && c != '\t' {
				size += 5
			}
		}
	}
	if size > 2*extract.MaxRecordBytes { // Below that the extract measures it, and can name its key.
		return run.Errorf(run.BlameSource, run.CodeTooLarge, "the row has %d bytes as JSON, and the limit is %d", size, extract.MaxRecordBytes)
	}
	return nil
}

// findSeparator tries each separator on the start of the text.
func findSeparator(t *text, separators []byte, key []string) (*csvScanner, header, error) {
	for {
		var (
			best      header
			separator byte
			first     error
			enough    = true
		)
		for _, candidate := range separators {
			rows, all, err := sampleCSV(*t, candidate)
			if first == nil {
				first = err
			}
			enough = enough && all
			if h := findHeader(rows, key); h.beats(best) {
				best, separator = h, candidate
			}
		}
		// A very wide header, and a few rows after it, must be in the sample.
		if !enough && len(best.below) < 2 && len(t.rest) < maxRowBytes/4 || !enough && best.cells == nil {
			if err := t.more(); err != nil {
				return nil, best, err
			}
			continue
		}
		switch {
		case errors.Is(first, errEncoding) && !best.hasKey, first != nil && best.cells == nil:
			return nil, best, first
		case best.cells == nil:
			return nil, best, errEmpty
		}
		return newCSVScanner(t, separator), best, nil
	}
}

var errSampleEnds = errors.New("the sample ends")

type noMore struct{}

func (noMore) Read([]byte) (int, error) { return 0, errSampleEnds }

// sampleCSV returns the first rows that are not blank. All is false if the
// text at hand has fewer than the file. The error is the first that it met.
func sampleCSV(t text, separator byte) (rows []sampleRow, all bool, first error) {
	// A copy, so that the scanner's attempt to read on moves nothing.
	t.from, t.buffer = noMore{}, bytes.Clone(t.rest)
	t.rest, t.buffer = t.buffer, append(t.buffer, 0)
	s := newCSVScanner(&t, separator)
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
			rows = append(rows, newSampleRow(s.start, s.cells))
		}
	}
	return rows, true, first
}
