package format

// letters are the escapes of MySQL, PostgreSQL and Hive that stand for a control character.
var letters = map[byte]byte{'0': 0, 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', 'v': '\v', 'Z': 0x1a}

// escapedCell adds the cell without quotes that starts at rest[start], and
// returns the index after it.
func (s *csvScanner) escapedCell(start int) int {
	data, first, i := s.rest, len(s.unquoted), start
	for i < len(data) {
		c := data[i]
		// MySQL leaves a CR in a value as it is.
		isText := !s.stops[c] || c == '\r' && s.hasLF && i+1 < len(data) && data[i+1] != '\n'
		if !isText {
			break
		}
		if c == '\\' {
			i = s.unescape(i)
		} else {
			s.unquoted, i = append(s.unquoted, c), i+1
		}
	}
	cell := s.unquoted[first:]
	// PostgreSQL may end its data with a line of \. alone.
	if written := data[start:i]; string(written) == `\N` || string(written) == `\.` && len(s.cells) == 0 || s.isNull(written) {
		cell = nil
	}
	s.cells = append(s.cells, cell)
	return i
}

// escapedQuotedCell is quotedCell for a dialect with backslashes.
func (s *csvScanner) escapedQuotedCell(i int) int {
	data, first := s.rest, len(s.unquoted)
	for i < len(data) {
		switch c := data[i]; {
		case c == '\\':
			i = s.unescape(i)
		case c != s.quote:
			s.unquoted, i = append(s.unquoted, c), i+1
		case i+1 < len(data) && data[i+1] == s.quote:
			s.unquoted, i = append(s.unquoted, c), i+2
		default:
			s.cells = append(s.cells, s.unquoted[first:])
			return i + 1
		}
	}
	return -1
}

// unescape adds what the backslash at rest[i] begins, and returns the index after
// that. A backslash that begins nothing known is kept, as in C:\Users.
func (s *csvScanner) unescape(i int) int {
	c, length := byte('\\'), 1
	switch after := s.rest[i+1:]; {
	case len(after) == 0:
	case after[0] == '\\', after[0] == s.quote && s.quote != 0:
		c, length = after[0], 2
	case s.escape == escapeInQuotes:
	case s.stops[after[0]], after[0] == '"', after[0] == '\'':
		c, length = after[0], 2
	default:
		if control, ok := letters[after[0]]; ok {
			c, length = control, 2
		}
	}
	s.unquoted = append(s.unquoted, c)
	return i + length
}
