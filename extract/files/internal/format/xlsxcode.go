package format

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// codeFormat is a number format that gives a whole number leading zeros, and
// perhaps marks between its digits: 00000, 000-00-0000, "INV-"0000. Such a number
// is an identifier, and only right as it is shown.
type codeFormat []codeSection

type codeSection struct {
	pieces []codePiece
	// The section is for numbers up to limit, if limited.
	limited bool
	limit   float64
}

type codePiece struct {
	place byte // '0' always shows a digit, '#' only one that counts, and zero shows text
	text  string
}

var (
	// formatTokens are quoted text, an escaped or padding character, a bracket, or any one character.
	formatTokens = regexp.MustCompile(`"[^"]*"|[\\_*].|\[[^\]]*\]|.`)
	upperLimit   = regexp.MustCompile(`^\[(<=?)(\d+)\]$`)
)

// newCodeFormat returns nil for any other kind of format.
func newCodeFormat(format string) (code codeFormat) {
	if len(format) > 255 {
		return nil
	}
	var section codeSection
	for _, token := range append(formatTokens.FindAllString(format, -1), ";") {
		switch limit := upperLimit.FindStringSubmatch(token); {
		case token == ";":
			if !section.isCode() {
				return nil
			}
			// Without a condition, later sections are for negative numbers, zero and text.
			if code = append(code, section); !section.limited {
				return code
			}
			section = codeSection{}
		case limit != nil:
			section.limit, _ = strconv.ParseFloat(limit[2], 64)
			if section.limited = true; limit[1] == "<" {
				section.limit--
			}
		case token == "0", token == "#":
			section.pieces = append(section.pieces, codePiece{place: token[0]})
		case token[0] == '[' && len(token) > 2 && !strings.ContainsAny(token[1:2], "<>=") && (token[1] != '$' || token[2] == '-'),
			token[0] == '_', token[0] == '*':
			// A colour, a locale or padding.
		case token[0] == '"', token[0] == '\\':
			section.pieces = append(section.pieces, codePiece{text: strings.Trim(strings.TrimPrefix(token, `\`), `"`)})
		case strings.Contains("-() +:", token):
			section.pieces = append(section.pieces, codePiece{text: token})
		default:
			return nil
		}
	}
	return nil
}

// isCode wants a zero that a number may lack. Text after the digits, or a currency
// before them, makes a quantity: 00" kg".
func (s codeSection) isCode() bool {
	forced, after := 0, ""
	for _, piece := range s.pieces {
		if strings.ContainsFunc(piece.text, func(r rune) bool { return unicode.Is(unicode.Sc, r) }) {
			return false
		}
		if after += piece.text; piece.place != 0 {
			after = ""
		}
		if piece.place == '0' || piece.place == '#' && forced > 0 {
			forced++
		}
	}
	return forced > 1 && strings.Trim(after, " )") == ""
}

// show writes the digits of a value into the places, from the right.
func (c codeFormat) show(value float64, digits string) string {
	section := c[slices.IndexFunc(c, func(s codeSection) bool { return !s.limited || value <= s.limit })]
	isPlace := func(p codePiece) bool { return p.place != 0 }
	first := slices.IndexFunc(section.pieces, isPlace)
	firstZero := slices.IndexFunc(section.pieces, func(p codePiece) bool { return p.place == '0' })
	shown := make([]string, len(section.pieces))
	for i, piece := range slices.Backward(section.pieces) {
		switch {
		case piece.place == 0:
			shown[i] = piece.text
		case digits == "" && i >= firstZero:
			shown[i] = "0"
		case i == first:
			shown[i] = digits // with those for which there is no place
		case digits != "":
			shown[i], digits = digits[len(digits)-1:], digits[:len(digits)-1]
		}
	}
	return strings.TrimSpace(strings.Join(shown, ""))
}
