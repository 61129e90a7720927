package convert

import (
	"bytes"
	"regexp"
)

var nonFinite = regexp.MustCompile(`(?i)^[+-]?(nan|inf(inity)?)$`)

// QuoteNonFinite mends JSON that has bare NaN or infinities, as Python and others
// write them, into JSON that has the strings that stand for them everywhere else.
// It returns nil if there are none.
func QuoteNonFinite(text []byte) (mended []byte) {
	copied := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case 'N', 'n', 'I', 'i', '+', '-':
			word := text[i:]
			if end := bytes.IndexAny(word, ",]}: \t\r\n\""); end >= 0 {
				word = word[:end]
			}
			isName := bytes.HasPrefix(bytes.TrimLeft(text[i+len(word):], " \t\r\n"), []byte(":"))
			if !isName && nonFinite.Match(word) {
				mended, copied = append(append(mended, text[copied:i]...), spelling(word)...), i+len(word)
			}
			i += len(word) - 1
		}
	}
	if mended == nil {
		return nil
	}
	return append(mended, text[copied:]...)
}

func spelling(word []byte) string {
	switch {
	case word[len(word)-1]|0x20 == 'n':
		return `"NaN"`
	case word[0] == '-':
		return `"-Infinity"`
	}
	return `"Infinity"`
}
