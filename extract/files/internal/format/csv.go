package format

import (
	"cmp"
	"fmt"
	"io"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/schemas"
)

func (r *Reader) readCSV(f File, t *text, k kind, key []string, sink extract.Sink) error {
	found, err := r.findSeparator(t, r.separators(t, k), key)
	if err != nil {
		return err
	}
	h, err := r.layout.settle(found.header, key, f)
	if err != nil {
		return err
	}
	table, err := h.begin(f.Name, key, schemas.String, sink, "check primary_key_column and separator")
	if err != nil {
		return err
	}
	s := newCSVScanner(t, found.dialect)
	s.padded = h.padded()
	width, skipped := h.width(), 0
	var out []byte
	for {
		if err := s.next(); err == io.EOF { //nolint:errorlint // a wrapped EOF is a lost connection
			return nil
		} else if err != nil {
			return err
		}
		if s.quoteUnsaid && s.quoted && s.malformed == nil && s.spansLines() && s.start >= h.line {
			if err := s.swallowed(h, table.keyPlace); err != nil {
				return err
			}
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
			cause = s.miscounted(s.row, n, len(h.cells))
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
				if string(cell) == `\N` && s.nullsUnsaid {
					s.nullsUnsaid = false
					f.notice(errNullText)
				}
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
