package clickhouse

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/waybill/waybill/extract/internal/sqlsource"
	"github.com/waybill/waybill/schemas"
)

// encode appends what the driver scanned as canonical JSON.
func (t *columnType) encode(dst []byte, v reflect.Value) ([]byte, error) {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	switch {
	case !v.IsValid():
		return append(dst, sqlsource.Null...), nil
	case t.printed:
		return schemas.AppendJSON(dst, []byte(v.String()))
	case t.name == "FixedString":
		return schemas.AppendString(dst, strings.TrimRight(v.String(), "\x00")), nil
	case t.name == "Time" || t.name == "Time64":
		return appendClock(dst, time.Duration(v.Int())), nil
	case v.Kind() == reflect.String:
		return schemas.AppendString(dst, v.String()), nil
	case v.Kind() == reflect.Bool:
		return strconv.AppendBool(dst, v.Bool()), nil
	case v.CanInt():
		return strconv.AppendInt(dst, v.Int(), 10), nil
	case v.CanUint():
		return strconv.AppendUint(dst, v.Uint(), 10), nil
	case v.CanFloat():
		return schemas.AppendFloat(dst, v.Float(), v.Type().Bits()), nil
	case t.kind != schemas.JSON:
		return t.appendScalar(dst, v)
	case v.Kind() == reflect.Map:
		return t.appendObject(dst, v)
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Array:
		return t.appendArray(dst, v)
	default:
		return dst, t.unreadable()
	}
}

func (t *columnType) unreadable() error {
	return fmt.Errorf("cannot read a value of type %s; convert it in sql, for example with toString", t.name)
}

// appendScalar takes times, decimals, wide integers, UUIDs and addresses.
func (t *columnType) appendScalar(dst []byte, v reflect.Value) ([]byte, error) {
	if !v.CanAddr() {
		addressable := reflect.New(v.Type()).Elem()
		addressable.Set(v)
		v = addressable
	}
	switch value := v.Addr().Interface().(type) {
	case *time.Time:
		if t.kind == schemas.Date {
			return schemas.AppendDate(dst, *value), nil
		}
		return schemas.AppendInstant(dst, unwrap(*value, t.precision)), nil
	case fmt.Stringer:
		if t.kind == schemas.String {
			return schemas.AppendString(dst, value.String()), nil
		}
		return append(dst, value.String()...), nil
	default:
		return dst, t.unreadable()
	}
}

// unwrap mends a DateTime64 outside 1678 to 2262, whose nanoseconds overflow
// in the driver. The true time is some multiple of 2⁶⁴ ns away, and is the one
// that falls on a tick of the column's precision.
func unwrap(t time.Time, precision int) time.Time {
	tick := int(math.Pow10(9 - min(max(precision, 0), 9)))
	if t.Nanosecond()%tick == 0 {
		return t
	}
	const seconds, nanoseconds = 1 << 64 / 1_000_000_000, 1 << 64 % 1_000_000_000
	for _, turns := range []int64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, -1, -2, -3, -4} { // years 0 to 9999
		if moved := time.Unix(t.Unix()+turns*seconds, int64(t.Nanosecond())+turns*nanoseconds); moved.Nanosecond()%tick == 0 {
			return moved
		}
	}
	return t
}

func appendClock(dst []byte, d time.Duration) []byte {
	dst = append(dst, '"')
	if d < 0 {
		dst, d = append(dst, '-'), -d
	}
	dst = fmt.Appendf(dst, "%02d", d/time.Hour)
	return append(time.Time{}.Add(d).AppendFormat(dst, ":04:05.999999999"), '"')
}

func (t *columnType) appendArray(dst []byte, v reflect.Value) (_ []byte, err error) {
	dst = append(dst, '[')
	for i := 0; i < v.Len() && err == nil; i++ {
		if i > 0 {
			dst = append(dst, ',')
		}
		part := t // a geometry is arrays all the way down
		if len(t.parts) > 0 {
			part = t.parts[min(i, len(t.parts)-1)]
		}
		dst, err = part.encode(dst, v.Index(i))
	}
	return append(dst, ']'), err
}

// appendObject takes a Map or a Tuple with names.
func (t *columnType) appendObject(dst []byte, v reflect.Value) (_ []byte, err error) {
	type member struct {
		name  string
		part  *columnType
		value reflect.Value
	}
	members := make([]member, 0, v.Len())
	for key, value := range v.Seq2() {
		if t.name == "Map" {
			name, err := t.parts[0].encode(nil, key)
			if err != nil {
				return dst, err
			}
			members = append(members, member{string(schemas.Text(name)), t.parts[1], value})
			continue
		}
		i := slices.IndexFunc(t.parts, func(part *columnType) bool { return part.field == key.String() })
		if i < 0 {
			return dst, t.unreadable()
		}
		members = append(members, member{key.String(), t.parts[i], value})
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })
	dst = append(dst, '{')
	for i, m := range members {
		if i > 0 {
			dst = append(dst, ',')
		}
		if dst, err = m.part.encode(append(schemas.AppendString(dst, m.name), ':'), m.value); err != nil {
			return dst, err
		}
	}
	return append(dst, '}'), nil
}
