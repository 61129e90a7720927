package template

import (
	"errors"
	"fmt"
	"math/big"
	"net/url"
	"strings"
	gotemplate "text/template"

	"github.com/waybill/waybill/internal/transform/digest"
	"github.com/waybill/waybill/schemas"
)

// functions adds to Go's own, and replaces those that would lose digits or
// fail on a record's values.
var functions = gotemplate.FuncMap{
	"json":     toJSON,
	"has":      func(object any, name string) bool { return memberOf(asObject(object), name) != nil },
	"default":  orDefault,
	"index":    index,
	"len":      length,
	"eq":       equal,
	"ne":       func(a, b any) bool { return !equal(a, b) },
	"lt":       ordered(func(order int) bool { return order < 0 }),
	"le":       ordered(func(order int) bool { return order <= 0 }),
	"gt":       ordered(func(order int) bool { return order > 0 }),
	"ge":       ordered(func(order int) bool { return order >= 0 }),
	"printf":   printf,
	"print":    onText(func(text string) string { return text }),
	"println":  onText(func(text string) string { return text + "\n" }),
	"lower":    onText(strings.ToLower),
	"upper":    onText(strings.ToUpper),
	"urlquery": onText(url.QueryEscape),
	"html":     onText(gotemplate.HTMLEscapeString),
	"js":       onText(gotemplate.JSEscapeString),
	"md5":      encoded(digest.Functions["md5"]),
	"sha1":     encoded(digest.Functions["sha1"]),
	"sha256":   encoded(digest.Functions["sha256"]),
	"base64":   encoded(digest.Functions["base64"]),
}

// encoded leaves null as it is, or every record without a value would share one digest.
func encoded(encode func(string) string) func(any) (any, error) {
	return func(value any) (any, error) {
		text, err := toText(value)
		if value == nil || err != nil {
			return nil, err
		}
		return encode(text), nil
	}
}

func onText(change func(string) string) func(...any) (string, error) {
	return func(values ...any) (string, error) {
		var joined strings.Builder
		for _, value := range values {
			text, err := toText(value)
			if err != nil {
				return "", err
			}
			joined.WriteString(text)
		}
		return change(joined.String()), nil
	}
}

func orDefault(fallback, value any) any {
	if text, ok := value.(string); value == nil || (ok && text == "") {
		return fallback
	}
	return value
}

func index(value any, keys ...any) (_ any, err error) {
	for _, key := range keys {
		list, isList := value.([]any)
		name, isName := key.(string)
		switch n := numberOf(key); {
		case isName:
			if value, err = lookup(value, name); err != nil {
				return nil, err
			}
		case value == nil:
		case isList && n != nil && n.IsInt() && n.Num().IsUint64() && n.Num().Uint64() < uint64(len(list)):
			value = list[n.Num().Uint64()]
		default:
			return nil, fmt.Errorf("index: there is no element %v", printable{key})
		}
	}
	return value, nil
}

func length(value any) (int, error) {
	if list, ok := value.([]any); ok {
		return len(list), nil
	}
	if object := asObject(value); object != nil {
		members := 0
		for range schemas.Fields(object) {
			members++
		}
		return members, nil
	}
	text, err := toText(value)
	return len(text), err
}

// numberOf returns a number, or text that spells one, exactly; otherwise nil.
func numberOf(value any) *big.Rat {
	text, _ := toText(value)
	// A long exponent would take minutes to expand.
	if e := strings.IndexAny(text, "eE"); (e >= 0 && len(text)-e > 6) || strings.Trim(text, "0123456789+-.eE") != "" {
		return nil
	}
	n, _ := new(big.Rat).SetString(text)
	return n
}

// compare orders two strings as text, and anything else as numbers if both
// are. The order means nothing but equality unless ok is true.
func compare(a, b any) (order int, ok bool) {
	_, aIsText := a.(string)
	_, bIsText := b.(string)
	if !aIsText || !bIsText {
		if x, y := numberOf(a), numberOf(b); x != nil && y != nil {
			return x.Cmp(y), true
		}
	}
	x, _ := toText(a)
	y, _ := toText(b)
	return strings.Compare(x, y), aIsText && bIsText
}

func equal(a any, others ...any) bool {
	for _, b := range others {
		if order, _ := compare(a, b); order == 0 && (a == nil) == (b == nil) {
			return true
		}
	}
	return false
}

// ordered makes a comparison, which is false when either side is null.
func ordered(holds func(order int) bool) func(a, b any) (bool, error) {
	return func(a, b any) (bool, error) {
		if a == nil || b == nil {
			return false, nil
		}
		order, ok := compare(a, b)
		if !ok {
			return false, errors.New("lt, le, gt and ge compare two numbers or two strings")
		}
		return holds(order), nil
	}
}

func printf(format string, values ...any) string {
	wrapped := make([]any, len(values))
	for i, value := range values {
		wrapped[i] = printable{value}
	}
	return fmt.Sprintf(format, wrapped...)
}

// printable formats a number exactly under %d and %f, and otherwise as text.
type printable struct{ value any }

func (p printable) Format(state fmt.State, verb rune) {
	text, _ := toText(p.value)
	if verb == 's' || verb == 'v' || verb == 'q' {
		fmt.Fprintf(state, fmt.FormatString(state, verb), text)
		return
	}
	switch n := numberOf(p.value); {
	case verb == 'f' && n != nil:
		places, ok := state.Precision()
		if !ok {
			places = 6
		}
		// Rounded as a decimal first, since a binary float has no exact half cent.
		rounded := n.FloatString(places)
		f, _ := new(big.Float).SetPrec(uint(64 + 4*len(rounded))).SetString(rounded)
		f.Format(state, verb)
	case verb == 'd' && n != nil && n.IsInt():
		n.Num().Format(state, verb)
	default:
		// A number's precision would cut the text, and its zeros make 0 of null.
		fmt.Fprint(state, text)
	}
}
