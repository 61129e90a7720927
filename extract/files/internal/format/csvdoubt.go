package format

import (
	"bytes"

	"github.com/waybill/waybill/internal/transform/setting"
)

// swallowed fails if the last row, whose quoted cell runs over several lines,
// reads as well as one row for each line. That is what comes of two stray quotes
// in a file that is written without quoting:
//
//	1⇥"Open
//	2⇥plain
//	3⇥Disc 12"
//
// An address on two lines has as many commas by chance, so the lines must also
// have keys of one kind, in a file that shows no sure use of quotes. A tab inside
// quotes is rare enough to need less.
func (s *csvScanner) swallowed(h header, keyPlace int) error {
	// A row that would fail anyway is given no benefit of the doubt, nor is a header.
	sound, tabbed := len(s.cells) == len(h.cells) && s.start > h.line, s.separator < ' '
	if sound && (h.quoted || !tabbed && h.quotesBelow()) {
		return nil
	}
	var opening keyKind
	lines, fitting := 0, 0
	for line := range bytes.FieldsFuncSeq(s.row, func(r rune) bool { return r == '\n' || r == '\r' }) {
		lines++
		count := bytes.Count(line, []byte{s.separator}) + 1
		kind := blankKey
		if count == len(h.cells) || count == h.width() {
			kind = kindOfKey(bytes.Split(line, []byte{s.separator})[keyPlace])
		}
		isProse := !s.padded && bytes.Contains(line, []byte{s.separator, ' '})
		switch {
		case lines == 1 && kind == blankKey:
			return nil
		case lines == 1:
			opening = kind
		case kind == blankKey:
		case !sound, kind == opening && (tabbed || !isProse), tabbed && (opening != digitsKey || kind != wordsKey):
			fitting++
		}
	}
	if fitting == 0 || 2*fitting < lines-1 {
		return nil
	}
	return setting.Advice{Key: "quote", Value: "none"}.Errorf(
		"line %d is ambiguous: a quote there may begin one cell of %d lines, or be plain text in the first of %d rows; set quote: double for the one, or quote: none for the other",
		s.start, lines, lines)
}

type keyKind int

const (
	blankKey keyKind = iota
	digitsKey
	codeKey // such as A-17
	wordsKey
)

func kindOfKey(cell []byte) keyKind {
	const digits = "0123456789"
	switch cell = bytes.Trim(cell, ` "`); {
	case len(cell) == 0:
		return blankKey
	case len(bytes.Trim(cell, digits)) == 0:
		return digitsKey
	case bytes.ContainsAny(cell, digits):
		return codeKey
	}
	return wordsKey
}

// quotesBelow reports whether a row of the sample can only have been written with quoting.
func (h header) quotesBelow() bool {
	for _, row := range h.below {
		if row.needsQuotes && len(row.cells) == len(h.cells) {
			return true
		}
	}
	return false
}

// noteQuotes records in a row of the sample how the scanner's last row used quotes.
func (s *csvScanner) noteQuotes(row *sampleRow) {
	row.quoted = s.quoted
	if !s.quoted || s.spansLines() {
		return
	}
	separated := bytes.Count(s.row, []byte{s.separator}) >= len(s.cells)
	row.needsQuotes = separated || len(s.unquoted) > 0
}

func (s *csvScanner) spansLines() bool {
	return s.line > s.start+1 || s.line > s.start && !s.ended && s.quoted
}

var errNullText = setting.Advice{Key: "null_values", Value: `\N`}.Errorf(
	`cells that hold \N are read as that text. If they stand for no value, as MySQL, PostgreSQL and Hive write it, set escape: backslash, or only null_values: ['\N']; if not, set null_values: []`)
