package mysql

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sqlsource"
	"github.com/waybill/waybill/schemas"
)

// typeNamed returns how a type, as the driver names it, is read.
func typeNamed(name string) columnType {
	switch strings.TrimPrefix(name, "UNSIGNED ") {
	case "TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT":
		return columnType{Kind: schemas.Integer, Codec: appendNumber, Since: sqlsource.SinceNumber}
	case "YEAR":
		return columnType{Kind: schemas.Integer, Codec: appendNumber}
	case "DECIMAL":
		return columnType{Kind: schemas.Number, Codec: appendNumber, Since: sqlsource.SinceNumber}
	case "FLOAT", "DOUBLE":
		return columnType{Kind: schemas.Number, Codec: appendNumber}
	case "BIT":
		return columnType{Kind: schemas.Integer, Codec: fromBytes(appendBits), Since: sqlsource.SinceNumber}
	case "DATE":
		return columnType{Kind: schemas.Date, Codec: fromBytes(appendMoment("")), Since: sinceTime(time.DateOnly, "0001-01-01")}
	case "DATETIME":
		return columnType{Kind: schemas.Timestamp, Codec: fromBytes(appendMoment("")), Since: sinceTime(sqlsource.Microseconds, "0001-01-01")}
	case "TIMESTAMP":
		return columnType{Kind: schemas.Timestamp, Codec: fromBytes(appendMoment("Z")), Since: sinceTime(sqlsource.Microseconds, "1970-01-01 00:00:01")}
	case "TIME":
		return columnType{Kind: schemas.String, Codec: fromBytes(func(dst, text []byte) ([]byte, error) { return schemas.AppendString(dst, trimFraction(text)), nil })}
	case "JSON":
		return columnType{Kind: schemas.JSON, Codec: fromBytes(schemas.AppendJSON)}
	}
	if isBinary(name) {
		return columnType{Kind: schemas.String, Codec: fromBytes(func(dst, data []byte) ([]byte, error) { return schemas.AppendBytes(dst, data), nil })}
	}
	return columnType{Kind: schemas.String, Codec: fromBytes(func(dst, text []byte) ([]byte, error) { return schemas.AppendString(dst, text), nil })}
}

func isBinary(name string) bool {
	return slices.Contains([]string{"BINARY", "VARBINARY", "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB", "GEOMETRY", "VECTOR"}, name)
}

// sinceTime also takes zero dates, which are null to us and sort below the
// type's first real value.
func sinceTime(layout, first string) sqlsource.Since {
	return func(column string, bound extract.Bound) string {
		if bound.IsNumber {
			return ""
		}
		return fmt.Sprintf("%s OR %s < '%s'", sqlsource.SinceTime("'%s'", layout)(column, bound), column, first)
	}
}

func fromBytes(encode func(dst, value []byte) ([]byte, error)) sqlsource.Encoder {
	return func(dst []byte, value any) ([]byte, error) {
		if value, ok := value.([]byte); ok {
			return encode(dst, value)
		}
		return appendNumber(dst, value)
	}
}

func appendNumber(dst []byte, value any) ([]byte, error) {
	switch value := value.(type) {
	case int64:
		return strconv.AppendInt(dst, value, 10), nil
	case uint64:
		return strconv.AppendUint(dst, value, 10), nil
	case float32:
		return schemas.AppendFloat(dst, float64(value), 32), nil
	case float64:
		return schemas.AppendFloat(dst, value, 64), nil
	case []byte:
		for len(value) > 1 && value[0] == '0' && value[1] != '.' { // ZEROFILL
			value = value[1:]
		}
		return append(dst, value...), nil
	default:
		return dst, fmt.Errorf("cannot read a value of type %T", value)
	}
}

func appendBits(dst, bits []byte) ([]byte, error) {
	if len(bits) > 8 {
		return dst, fmt.Errorf("a BIT value of %d bytes; cast it to UNSIGNED", len(bits))
	}
	var n uint64
	for _, b := range bits {
		n = n<<8 | uint64(b)
	}
	return strconv.AppendUint(dst, n, 10), nil
}

// appendMoment respells "YYYY-MM-DD[ hh:mm:ss[.f]]", and ends it with suffix.
func appendMoment(suffix string) func(dst, text []byte) ([]byte, error) {
	return func(dst, text []byte) ([]byte, error) {
		day, clock, hasClock := bytes.Cut(text, []byte(" "))
		if len(day) != len(time.DateOnly) {
			return dst, fmt.Errorf("%q is not a date", text)
		}
		if string(day[5:7]) == "00" || string(day[8:]) == "00" {
			return append(dst, sqlsource.Null...), nil
		}
		if string(day[8:]) > "28" { // ALLOW_INVALID_DATES lets in 30 February
			if _, err := time.Parse(time.DateOnly, string(day)); err != nil {
				return dst, fmt.Errorf("%s is not a day of the calendar; correct it in the source", day)
			}
		}
		dst = append(append(dst, '"'), day...)
		if hasClock {
			dst = append(append(dst, 'T'), trimFraction(clock)...)
		}
		return append(append(dst, suffix...), '"'), nil
	}
}

func trimFraction(clock []byte) []byte {
	if bytes.IndexByte(clock, '.') < 0 {
		return clock
	}
	return bytes.TrimSuffix(bytes.TrimRight(clock, "0"), []byte("."))
}
