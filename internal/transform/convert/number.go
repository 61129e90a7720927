package convert

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/waybill/waybill/internal/transform/setting"
)

// maxExponent bounds the zeros that an exponent can add to an integer.
const maxExponent = 1000

var (
	errNumber    = errors.New("is not a number; correct it, or change the type under columns")
	errFraction  = errors.New("is not a whole number; correct it, or make the type number under columns")
	errExponent  = fmt.Errorf("has an exponent above %d; make the type number under columns", maxExponent)
	errAmbiguous = setting.Errorf("decimal_separator", `is ambiguous: its separator may mark decimals or thousands; set decimal_separator to "." or ","`)
)

// decimalPoint is the dataset's decimal separator, or zero if it has none.
type decimalPoint byte

// numeral is a number taken apart. Whole may still hold thousands separators.
type numeral struct {
	negative        bool
	whole, fraction []byte
	exponent        int
}

func (p decimalPoint) number(dst, text []byte, quoted bool) ([]byte, error) {
	if !isDigit(text[len(text)-1]) {
		switch {
		case oneOf(text, "nan"):
			return append(dst, `"NaN"`...), nil
		case oneOf(text, "inf", "+inf", "infinity", "+infinity"):
			return append(dst, `"Infinity"`...), nil
		case oneOf(text, "-inf", "-infinity"):
			return append(dst, `"-Infinity"`...), nil
		}
	} else if !quoted {
		return append(dst, text...), nil
	}
	n, err := p.parse(text, quoted)
	if err != nil {
		return dst, err
	}
	if n.negative {
		dst = append(dst, '-')
	}
	start := len(dst)
	if dst = appendSignificant(dst, start, n.whole); len(dst) == start {
		dst = append(dst, '0')
	}
	if len(n.fraction) > 0 {
		dst = append(append(dst, '.'), n.fraction...)
	}
	if n.exponent != 0 {
		dst = strconv.AppendInt(append(dst, 'e'), int64(n.exponent), 10)
	}
	return dst, nil
}

func (p decimalPoint) integer(dst, text []byte, quoted bool) ([]byte, error) {
	if text[0] != '0' && digits(text) == len(text) {
		return append(dst, text...), nil
	}
	n, err := p.parse(text, quoted)
	if err != nil {
		return dst, err
	}
	if n.exponent > maxExponent {
		return dst, errExponent
	}
	out := dst
	if n.negative {
		out = append(out, '-')
	}
	start := len(out)
	out = appendSignificant(appendSignificant(out, start, n.whole), start, n.fraction)
	if len(out) == start {
		return append(dst, '0'), nil
	}
	shift := n.exponent - len(n.fraction)
	for ; shift < 0; shift++ {
		if out[len(out)-1] != '0' {
			return dst, errFraction
		}
		out = out[:len(out)-1]
	}
	for range shift {
		out = append(out, '0')
	}
	return out, nil
}

// appendSignificant appends text's digits, but no zero at dst[start].
func appendSignificant(dst []byte, start int, text []byte) []byte {
	for _, c := range text {
		if isDigit(c) && (c != '0' || len(dst) > start) {
			dst = append(dst, c)
		}
	}
	return dst
}

func (p decimalPoint) parse(text []byte, quoted bool) (numeral, error) {
	var n numeral
	text, n.negative = cutSign(text)
	e := bytes.IndexAny(text, "eE")
	if e >= 0 {
		exponent, err := strconv.ParseInt(string(text[e+1:]), 10, 32)
		if err != nil {
			return n, errNumber
		}
		n.exponent, text = int(exponent), text[:e]
	}
	if !quoted {
		p = '.'
	}
	// Nobody groups thousands before an exponent.
	fits := func(n *numeral, point byte) bool {
		return n.split(text, point) && (e < 0 || digits(n.whole) == len(n.whole))
	}
	if p != 0 {
		if fits(&n, byte(p)) {
			return n, nil
		}
		if fits(&n, '.') || fits(&n, ',') {
			return n, setting.Errorf("decimal_separator", `does not fit decimal_separator "%c"; correct one or the other`, p)
		}
		return n, errNumber
	}
	other := n
	dot, comma := fits(&n, '.'), fits(&other, ',')
	switch {
	case dot && comma && len(n.whole) != len(other.whole):
		return n, errAmbiguous
	case dot:
		return n, nil
	case comma:
		return other, nil
	}
	return n, errNumber
}

// cutSign also knows the minus of typesetters and those of accountants.
func cutSign(text []byte) (rest []byte, negative bool) {
	last := len(text) - 1
	switch {
	case text[0] == '+', text[0] == '-':
		return text[1:], text[0] == '-'
	case text[0] == '(' && text[last] == ')':
		return text[1:last], true
	case text[last] == '-':
		return text[:last], true
	}
	return bytes.CutPrefix(text, []byte("−"))
}

// split reports whether text is a number when point is its decimal separator.
func (n *numeral) split(text []byte, point byte) bool {
	n.whole, n.fraction = text, nil
	if i := bytes.IndexByte(text, point); i >= 0 {
		n.whole, n.fraction = text[:i], text[i+1:]
	}
	return len(n.whole)+len(n.fraction) > 0 && digits(n.fraction) == len(n.fraction) && wellGrouped(n.whole)
}

// wellGrouped accepts plain digits, 1,234,567 and India's 12,34,567, with any
// one of the usual separators.
func wellGrouped(whole []byte) bool {
	first := digits(whole)
	if first == len(whole) {
		return true
	}
	if first == 0 || first > 3 || whole[0] == '0' {
		return false
	}
	mark, size := utf8.DecodeRune(whole[first:])
	switch mark {
	case ',', '.', ' ', '\'', '’', '\u00a0', '\u202f', '\u2009':
	default:
		return false
	}
	separator, width := whole[first:first+size], 0
	for rest := whole[first:]; bytes.HasPrefix(rest, separator); {
		n := digits(rest[size:])
		if rest = rest[size+n:]; len(rest) == 0 {
			return n == 3
		}
		indian := n == 2 && mark == ',' && first < 3
		if n != 3 && !indian || width != 0 && n != width {
			return false
		}
		width = n
	}
	return false
}
