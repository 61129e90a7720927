package sqlite

import (
	"database/sql"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sqlsource"
	"github.com/waybill/waybill/schemas"
)

// typeOf's cursors leave out only what is surely below the bound, since any
// column may hold any value.
func typeOf(column *sql.ColumnType) sqlsource.Type[sqlsource.Encoder] {
	kind := kindOf(column.DatabaseTypeName())
	t := sqlsource.Type[sqlsource.Encoder]{Kind: kind, Codec: encoder(kind)}
	switch kind {
	case schemas.Integer:
		t.Since = sqlsource.SinceNumber // Text and blobs sort above every number.
	case schemas.Date, schemas.Timestamp, schemas.String:
		t.Since = sinceText
	default:
	}
	return t
}

// sinceText goes through julianday, which reads ISO 8601 with a T or a space
// and with any offset, which text does not sort by. It is null for other spellings.
func sinceText(column string, bound extract.Bound) string {
	if bound.IsNumber {
		return ""
	}
	at := bound.Time.UTC()
	return fmt.Sprintf(`(%[1]s GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*'
		AND julianday(%[1]s) < julianday(iif(length(%[1]s) = 10, '%[2]s', '%[3]s'))) IS NOT 1`, column, at.Format(time.DateOnly), at.Format(time.DateTime))
}

// kindOf reads a declared type by the words in it, as SQLite does.
func kindOf(declared string) schemas.Type {
	declared = strings.ToUpper(declared)
	for _, rule := range []struct {
		kind  schemas.Type
		words string
	}{
		{schemas.Integer, "INT"},
		{schemas.Boolean, "BOOL"},
		{schemas.JSON, "JSON"},
		{schemas.Timestamp, "DATETIME TIMESTAMP"},
		{schemas.Date, "DATE"},
		{schemas.String, "CHAR CLOB TEXT BLOB"},
		{schemas.Number, "REAL FLOA DOUB NUMERIC DECIMAL"},
	} {
		for word := range strings.FieldsSeq(rule.words) {
			if strings.Contains(declared, word) {
				return rule.kind
			}
		}
	}
	return ""
}

// encoder gives a value the form of its column's kind where it fits, and
// otherwise the form in which it is stored.
func encoder(kind schemas.Type) sqlsource.Encoder {
	return func(dst []byte, value any) ([]byte, error) {
		switch value := value.(type) {
		case int64:
			if kind == schemas.Boolean && (value == 0 || value == 1) {
				return strconv.AppendBool(dst, value == 1), nil
			}
			return strconv.AppendInt(dst, value, 10), nil
		case float64:
			return schemas.AppendFloat(dst, value, 64), nil
		case []byte:
			return schemas.AppendBytes(dst, value), nil
		case string:
			switch kind {
			case schemas.JSON:
				return schemas.AppendJSON(dst, []byte(value))
			case schemas.Date, schemas.Timestamp:
				return appendMoment(dst, value), nil
			default:
				return schemas.AppendString(dst, value), nil
			}
		default:
			return dst, fmt.Errorf("cannot read a value of type %T", value)
		}
	}
}

// appendMoment respells a time in one of the forms that SQLite's date functions
// read. Other text, and a date alone, stay as they are.
func appendMoment(dst []byte, text string) []byte {
	if day := len(time.DateOnly); len(text) > day && (text[day] == ' ' || text[day] == 'T') {
		spelled := text[:day] + "T" + text[day+1:]
		for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04"} {
			if t, err := time.Parse(layout, spelled); err == nil {
				return schemas.AppendTimestamp(dst, t)
			}
			if t, err := time.Parse(layout+"Z07:00", spelled); err == nil {
				return schemas.AppendInstant(dst, t)
			}
		}
		// Go programs store time.Time.String: the offset, then the zone's name.
		if words := strings.Fields(spelled); len(words) >= 3 {
			if t, err := time.Parse("2006-01-02T15:04:05-0700", words[0]+words[1]); err == nil {
				return schemas.AppendInstant(dst, t)
			}
		}
	}
	return schemas.AppendString(dst, text)
}
