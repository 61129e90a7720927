package convert

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/waybill/waybill/internal/transform/setting"
)

// likelySign finds what people write beside an amount: €, US$, CHF, zł.
var likelySign = regexp.MustCompile(`[A-Z]{0,2}\p{Sc}|\b[A-Z]{3}\b|zł|Kč|\b(kr|Fr|Rs)\b\.?`)

// currency has the signs that an amount may carry, the longest first.
type currency []string

func newCurrency(signs []string) (currency, error) {
	for _, sign := range signs {
		if strings.Trim(sign, " .,") == "" || strings.ContainsAny(sign, "0123456789+-()") {
			return nil, fmt.Errorf(`currency is %q; write the sign or code that stands beside the amounts, such as "$" or EUR`, sign)
		}
	}
	return slices.SortedFunc(slices.Values(signs), func(a, b string) int { return len(b) - len(a) }), nil
}

// around lets a parser of numbers read amounts. No sign is dropped unasked, since
// $5 and €5 are not the same.
func (c currency) around(parse parser) parser {
	return func(dst, text []byte, quoted bool) ([]byte, error) {
		out, err := parse(dst, text, quoted)
		if !errors.Is(err, errNumber) {
			return out, err
		}
		for _, sign := range c {
			if bare, ok := withoutSign(text, sign); ok {
				return parse(dst, bare, quoted)
			}
		}
		sign := string(likelySign.Find(text))
		if bare, ok := withoutSign(text, sign); ok && sign != "" {
			if _, bad := parse(dst, bare, quoted); !errors.Is(bad, errNumber) {
				return dst, setting.Advice{Key: "currency", Value: sign}.Errorf("has a currency sign; to read the amount alone, set currency: %q", sign)
			}
		}
		return dst, err
	}
}

// withoutSign removes a sign that stands before or after the digits, on either
// side of a minus or a bracket: -$5, $-5, ($5), 5 €.
func withoutSign(text []byte, sign string) ([]byte, bool) {
	const digits = "0123456789"
	before, after, found := bytes.Cut(text, []byte(sign))
	if !found || bytes.ContainsAny(before, digits) == bytes.ContainsAny(after, digits) {
		return nil, false
	}
	return slices.Concat(bytes.TrimSpace(before), bytes.TrimSpace(after)), true
}
