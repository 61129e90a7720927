package postgres

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/waybill/waybill/destinations/internal/warehouse"
	"github.com/waybill/waybill/schemas"
)

// microseconds is the most places after the seconds that PostgreSQL keeps.
const microseconds = 6

// ownTypes lists what Waybill's own columns may be. A new table gets the first.
var ownTypes = map[string][]string{
	warehouse.ProviderID: {"text", "varchar"},
	warehouse.ID:         {"text", "varchar"},
	warehouse.Version:    {"int8", "numeric"},
	warehouse.IsDeleted:  {"bool"},
}

// typeFor chooses the type of a new column.
func typeFor(field warehouse.Field) string {
	if own, ok := ownTypes[field.Name]; ok {
		return own[0]
	}
	fits := func(base string) bool { return warehouse.Fits(field, column{base: base, modifier: -1}.reading()) }
	switch field.Kind() {
	case schemas.Integer:
		if fits("int8") {
			return "bigint"
		}
		return "numeric"
	case schemas.Number:
		return "numeric"
	case schemas.Boolean:
		return "boolean"
	case schemas.Date:
		if fits("date") {
			return "date"
		}
	case schemas.Timestamp:
		isSet := func(value []byte) bool { return value != nil && !isInfinity(value) }
		switch {
		case !fits("timestamptz"): // nanoseconds
		case slices.ContainsFunc(field.Values, isSet) && !slices.ContainsFunc(field.Values, warehouse.HasZone):
			return "timestamp"
		default:
			return "timestamptz"
		}
	case schemas.JSON:
		return "jsonb"
	default:
	}
	return "text"
}

// A reading turns a JSON value into the text that PostgreSQL reads it from,
// and refuses what PostgreSQL would quietly round or cut.
type reading = func(value []byte) (string, error)

// reading is nil for a type whose rounding cannot be foreseen.
func (c column) reading() reading {
	const header = 4 // which PostgreSQL adds to a length or a precision
	if c.isArray {
		if c.isArray = false; c.reading() == nil {
			return nil
		}
		return array(c.reading(), c.base == "json" || c.base == "jsonb")
	}
	places := microseconds
	if c.modifier >= 0 {
		places = c.modifier
	}
	switch c.base {
	case "int2", "int4", "int8":
		bits := 8 * int(c.base[3]-'0')
		return func(value []byte) (string, error) {
			n, err := warehouse.Int(value, bits)
			return strconv.FormatInt(n, 10), err
		}
	case "float4", "float8":
		bits := 8 * int(c.base[5]-'0')
		return checked(func(value []byte) (float64, error) { return warehouse.Float(value, bits) })
	case "numeric":
		if c.modifier < 0 {
			return orSpecial(checked(warehouse.Number))
		}
		// The precision is the upper half, and the scale a signed 11 bits of the lower.
		packed := c.modifier - header
		return orSpecial(checked(warehouse.Decimals(packed>>16, (packed&0x7ff^0x400)-0x400)))
	case "bool":
		return func(value []byte) (string, error) {
			b, err := warehouse.Bool(value)
			return strconv.FormatBool(b), err
		}
	case "date":
		return moment(time.DateOnly, warehouse.Date)
	case "timestamp", "timestamptz":
		return moment(time.RFC3339Nano, func(value []byte) (time.Time, error) { return warehouse.Time(value, places) })
	case "time", "timetz":
		return clock(places, c.base == "timetz")
	case "interval":
		if c.modifier >= 0 {
			return nil
		}
		return func(value []byte) (string, error) {
			return warehouse.Text(value), warehouse.Fraction(warehouse.Text(value), places)
		}
	case "json", "jsonb":
		return func(value []byte) (string, error) { return string(value), nil }
	case "bytea":
		return bytea
	case "varchar", "bpchar":
		return text(c.modifier - header)
	case "money", "char", "name":
		return nil
	default:
		return text(-1)
	}
}

// checked passes the value on as it is written, if check takes it.
func checked[T any](check func([]byte) (T, error)) reading {
	return func(value []byte) (string, error) {
		_, err := check(value)
		return warehouse.Text(value), err
	}
}

func orSpecial(finite reading) reading {
	return func(value []byte) (string, error) {
		if warehouse.IsSpecial(value) {
			return warehouse.Text(value), nil
		}
		return finite(value)
	}
}

func isInfinity(value []byte) bool {
	return strings.EqualFold(strings.TrimPrefix(warehouse.Text(value), "-"), "infinity")
}

// moment spells a time so that the session's zone and date style do not matter.
func moment(layout string, parse func([]byte) (time.Time, error)) reading {
	return func(value []byte) (string, error) {
		if isInfinity(value) {
			return warehouse.Text(value), nil
		}
		t, err := parse(value)
		return t.Format(layout), err
	}
}

var timeOfDay = regexp.MustCompile(`^\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(Z|[+-][\d:]+)?$`)

// clock refuses a date, or a zone, that the column would drop.
func clock(places int, zoned bool) reading {
	return func(value []byte) (string, error) {
		text := warehouse.Text(value)
		parts := timeOfDay.FindStringSubmatch(text)
		if parts == nil || (parts[1] != "") != zoned {
			return "", errors.New("it is not a time of day, with a zone just if the column has one")
		}
		return text, warehouse.Fraction(text, places)
	}
}

func bytea(value []byte) (string, error) {
	data, err := base64.StdEncoding.DecodeString(warehouse.Text(value))
	if err != nil || value[0] != '"' {
		return "", errors.New("it is not base64")
	}
	return `\x` + hex.EncodeToString(data), nil
}

// text takes at most length characters, or any number if that is negative.
func text(length int) reading {
	return func(value []byte) (string, error) {
		text := warehouse.Text(value)
		if strings.ContainsRune(text, 0) {
			return "", errors.New("PostgreSQL's text cannot hold a NUL character")
		}
		if length >= 0 && utf8.RuneCountInString(text) > length {
			return "", fmt.Errorf("it is longer than %d characters", length)
		}
		return text, nil
	}
}

var escapeElement = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// array takes an array within an array as another dimension, unless the
// elements are JSON themselves.
func array(element reading, ofJSON bool) reading {
	return func(value []byte) (string, error) {
		if value[0] != '[' {
			return "", errors.New("it is not an array")
		}
		var parts []string
		for item := range schemas.Elements(value) {
			part, err := "NULL", error(nil)
			if item[0] == '[' && !ofJSON {
				part, err = array(element, false)(item)
			} else if !warehouse.IsNull(item) {
				part, err = element(item)
				part = `"` + escapeElement.Replace(part) + `"`
			}
			if err != nil {
				return "", err
			}
			parts = append(parts, part)
		}
		return "{" + strings.Join(parts, ",") + "}", nil
	}
}
