package clickhouse

import (
	"slices"
	"strconv"
	"strings"

	"github.com/waybill/waybill/schemas"
)

// columnType is a type as the server spells it, taken apart. The Go values
// that the driver gives do not tell a Date from a DateTime.
type columnType struct {
	name      string // without its arguments, and without Nullable and the like
	kind      schemas.Type
	nullable  bool
	precision int           // digits in a DateTime64's fraction
	parts     []*columnType // an Array's element, a Map's key and value, a Tuple's fields
	field     string        // its name in a Tuple
	// printed is true if the server prints the value as JSON, because its type
	// may differ from row to row.
	printed bool
	// hashesPrinted is true of a checksum over such a value.
	hashesPrinted bool
}

func parseType(declared string) *columnType {
	name, rest, _ := strings.Cut(strings.TrimSpace(declared), "(")
	arguments := splitArguments(strings.TrimSuffix(rest, ")"))
	t := &columnType{name: name, kind: schemas.JSON}
	switch name {
	case "Nullable", "LowCardinality", "SimpleAggregateFunction":
		if len(arguments) > 0 {
			t = parseType(arguments[len(arguments)-1])
			t.nullable = t.nullable || name == "Nullable"
		}
	case "Nested":
		t.name, t.parts = "Array", []*columnType{parseType("Tuple(" + rest)}
	case "Array", "Map", "Tuple":
		for _, argument := range arguments {
			field, rest := cutName(argument)
			if !strings.HasPrefix(rest, " ") {
				field, rest = "", argument
			}
			part := parseType(rest)
			part.field = field
			t.parts = append(t.parts, part)
		}
	case "JSON", "Object", "Dynamic", "Variant", "Geometry":
		t.printed = true
	case "Point", "Ring", "LineString", "MultiLineString", "Polygon", "MultiPolygon", "QBit":
	case "Bool":
		t.kind = schemas.Boolean
	case "Date", "Date32":
		t.kind = schemas.Date
	case "DateTime":
		t.kind = schemas.Timestamp
	case "DateTime64":
		t.kind, t.precision = schemas.Timestamp, 3
		if len(arguments) > 0 {
			t.precision, _ = strconv.Atoi(arguments[0])
		}
	case "Float32", "Float64", "BFloat16", "Decimal":
		t.kind = schemas.Number
	default:
		t.kind = schemas.String
		if size, found := strings.CutPrefix(strings.TrimPrefix(name, "U"), "Int"); found && strings.Trim(size, "0123456789") == "" {
			t.kind = schemas.Integer
		}
	}
	t.printed = t.printed || slices.ContainsFunc(t.parts, func(part *columnType) bool { return part.printed })
	return t
}

// splitArguments splits at the commas outside parentheses and quotes.
func splitArguments(list string) []string {
	var arguments []string
	var quote byte
	depth, start := 0, 0
	for i := 0; i < len(list); i++ {
		switch c := list[i]; {
		case c == '\\':
			i++
		case c == quote:
			quote = 0
		case quote != 0:
		case c == '\'' || c == '`' || c == '"':
			quote = c
		case c == '(':
			depth++
		case c == ')':
			depth--
		case c == ',' && depth == 0:
			arguments, start = append(arguments, strings.TrimSpace(list[start:i])), i+1
		}
	}
	if last := strings.TrimSpace(list[start:]); last != "" {
		arguments = append(arguments, last)
	}
	return arguments
}

// cutName splits off the name, bare or in backquotes, that starts text.
func cutName(text string) (name, rest string) {
	if !strings.HasPrefix(text, "`") {
		if end := strings.IndexAny(text, " ("); end >= 0 {
			return text[:end], text[end:]
		}
		return text, ""
	}
	var unquoted []byte
	for i := 1; i < len(text); i++ {
		if text[i] == '`' {
			return string(unquoted), text[i+1:]
		}
		if text[i] == '\\' && i+1 < len(text) {
			i++
		}
		unquoted = append(unquoted, text[i])
	}
	return text, ""
}
