package format

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/waybill/waybill/internal/transform/setting"
)

var (
	errAfterQuote = errors.New("a quoted cell is followed by other text")
	errOpenQuote  = errors.New("a quote is never closed, so the file may be cut short")
)

// csvScanner splits text into rows of cells. Unlike encoding/csv, it knows CR
// as a line end, keeps CRLF inside quotes, bounds a row, recovers from a stray
// quote at the next line, and does not allocate.
type csvScanner struct {
	*text
	dialect
	stops [256]bool // the bytes that end a cell without quotes
	// padded means that a space follows each separator, and is not data.
	padded bool
	// hasLF means that a CR alone need not end a line.
	hasLF bool

	// The last row. Its cells are valid until the next.
	cells     [][]byte
	row       []byte // as written
	quoted    bool   // it has a cell in quotes
	start     int    // its first line
	malformed error  // if not nil, there are no cells
	ended     bool   // a line end followed it
	unquoted  []byte
}

func newCSVScanner(t *text, d dialect) *csvScanner {
	s := &csvScanner{text: t, dialect: d, hasLF: bytes.IndexByte(t.rest, '\n') >= 0}
	s.stops[d.separator], s.stops['\n'], s.stops['\r'] = true, true, true
	return s
}

// next reads a row. It returns io.EOF after the last.
func (s *csvScanner) next() error {
	for {
		// Each of the files that were joined may have had a byte-order mark.
		s.rest = bytes.TrimPrefix(s.rest, []byte("\ufeff"))
		if len(s.rest) == 0 && s.complete {
			return io.EOF
		}
		n, quoted := s.split()
		if s.malformed != nil {
			isOpen := errors.Is(s.malformed, errOpenQuote)
			if isOpen || errors.Is(s.malformed, errAfterQuote) {
				s.malformed = s.misquoted(s.malformed.Error(), s.row, s.line == 1)
			}
			if isOpen {
				return fmt.Errorf("line %d: %w", s.line, s.malformed)
			}
			// The lines that a stray quote swallowed may be good rows.
			var ok bool
			if n, ok = firstLine(s.rest, s.complete); !ok {
				n = 0
			}
			s.cells = s.cells[:0]
		}
		if n == 0 {
			err := s.more()
			if errors.Is(err, errLongRow) && quoted {
				return setting.Errorf("quote", "%w; or, if quotes are plain text in this file, set quote: none", err)
			} else if err != nil {
				return err
			}
			continue
		}
		row := s.rest[:n]
		if !utf8.Valid(row) {
			return fmt.Errorf("line %d: %w", s.line, errEncoding)
		}
		s.start, s.rest, s.ended = s.line, s.rest[n:], row[n-1] == '\n' || row[n-1] == '\r'
		s.row, s.quoted = row, quoted
		if quoted || s.escape == escapeAnywhere {
			s.line += lineEnds(row)
		} else {
			s.line++
		}
		return nil
	}
}

// split returns the length of the first row of rest, or 0 if more text is needed.
func (s *csvScanner) split() (n int, quoted bool) {
	data, i := s.rest, 0
	s.cells, s.unquoted, s.malformed = s.cells[:0], s.unquoted[:0], nil
	for {
		if len(s.cells) == maxColumns {
			s.malformed = errTooManyColumns
			return 0, quoted
		}
		start := i
		if i = s.skipSpaces(i); i < len(data) && data[i] == s.quote && s.quote != 0 {
			quoted = true
			if i = s.quotedCell(i + 1); i < 0 {
				if s.complete {
					s.malformed, s.row = errOpenQuote, data
				}
				return 0, true
			}
			if i = s.skipSpaces(i); i < len(data) && !s.stops[data[i]] {
				s.malformed, s.row = errAfterQuote, data[:i+1]
				return 0, true
			}
		} else {
			if s.padded && i > start && len(s.cells) > 0 {
				start++
			}
			if s.escape == escapeAnywhere {
				i = s.escapedCell(start)
			} else {
				for i < len(data) && !s.stops[data[i]] {
					i++
				}
				if len(s.nulls) > 0 && s.isNull(data[start:i]) {
					start = i
				}
				s.cells = append(s.cells, data[start:i])
			}
		}
		switch {
		case i < len(data) && data[i] == s.separator:
			i++
		case i < len(data) && data[i] == '\n':
			return i + 1, quoted
		case i+1 < len(data) && data[i+1] == '\n':
			return i + 2, quoted
		case i+1 < len(data):
			return i + 1, quoted
		case s.complete:
			return len(data), quoted
		default:
			return 0, quoted
		}
	}
}

func (s *csvScanner) skipSpaces(i int) int {
	for i < len(s.rest) && s.rest[i] == ' ' && s.separator != ' ' {
		i++
	}
	return i
}

// quotedCell adds the cell whose content starts at rest[i]. It returns the
// index after the closing quote, or -1 if there is none.
func (s *csvScanner) quotedCell(i int) int {
	if s.escape != noEscape {
		return s.escapedQuotedCell(i)
	}
	data, first := s.rest, len(s.unquoted)
	for {
		n := bytes.IndexByte(data[i:], s.quote)
		if n < 0 {
			return -1
		}
		end := i + n
		if end+1 < len(data) && data[end+1] == s.quote {
			s.unquoted, i = append(s.unquoted, data[i:end+1]...), end+2
			continue
		}
		cell := data[i:end]
		if len(s.unquoted) > first {
			s.unquoted = append(s.unquoted, cell...)
			cell = s.unquoted[first:]
		}
		s.cells = append(s.cells, cell)
		return end + 1
	}
}
