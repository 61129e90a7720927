package mysql

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/waybill/waybill/extract/internal/sqlsource"
	"github.com/waybill/waybill/schemas"
)

// codec returns how a type, as the driver names it, is read.
func codec(typeName string) (schemas.Type, sqlsource.Encoder) {
	switch strings.TrimPrefix(typeName, "UNSIGNED ") {
	case "TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT", "YEAR":
		return schemas.Integer, appendNumber
	case "DECIMAL", "FLOAT", "DOUBLE":
		return schemas.Number, appendNumber
	case "BIT":
		return schemas.Integer, fromBytes(appendBits)
	case "DATE":
		return schemas.Date, fromBytes(appendMoment(""))
	case "DATETIME":
		return schemas.Timestamp, fromBytes(appendMoment(""))
	case "TIMESTAMP":
		return schemas.Timestamp, fromBytes(appendMoment("Z"))
	case "TIME":
		return schemas.String, fromBytes(func(dst, text []byte) ([]byte, error) { return schemas.AppendString(dst, trimFraction(text)), nil })
	case "JSON":
		return schemas.JSON, fromBytes(schemas.AppendJSON)
	case "BINARY", "VARBINARY", "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB", "GEOMETRY", "VECTOR":
		return schemas.String, fromBytes(func(dst, data []byte) ([]byte, error) { return schemas.AppendBytes(dst, data), nil })
	default:
		return schemas.String, fromBytes(func(dst, text []byte) ([]byte, error) { return schemas.AppendString(dst, text), nil })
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
