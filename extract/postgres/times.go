package postgres

import (
	"bytes"
	"encoding/binary"
	"math"
	"time"

	"github.com/waybill/waybill/schemas"
)

// epoch is 2000-01-01, from which PostgreSQL counts, in Unix seconds.
const epoch = 946_684_800

func appendInfinity(dst []byte, negative bool) []byte {
	if negative {
		return append(dst, `"-Infinity"`...)
	}
	return append(dst, `"Infinity"`...)
}

func appendTime(dst []byte, t time.Time, zoned bool) []byte {
	if !zoned {
		return schemas.AppendTimestamp(dst, t.UTC())
	}
	return schemas.AppendInstant(dst, t)
}

func binaryTimestamp(zoned bool) encoder {
	return func(dst, value []byte) ([]byte, error) {
		if len(value) != 8 {
			return dst, errMalformed
		}
		micros := int64(binary.BigEndian.Uint64(value))
		if micros == math.MaxInt64 || micros == math.MinInt64 {
			return appendInfinity(dst, micros < 0), nil
		}
		return appendTime(dst, time.Unix(epoch+micros/1e6, micros%1e6*1e3), zoned), nil
	}
}

func binaryDate(dst, value []byte) ([]byte, error) {
	if len(value) != 4 {
		return dst, errMalformed
	}
	days := int32(binary.BigEndian.Uint32(value))
	if days == math.MaxInt32 || days == math.MinInt32 {
		return appendInfinity(dst, days < 0), nil
	}
	return schemas.AppendDate(dst, time.Unix(epoch+int64(days)*86400, 0).UTC()), nil
}

func textTimestamp(zoned bool) encoder {
	return func(dst, value []byte) ([]byte, error) {
		if bytes.HasSuffix(value, []byte("infinity")) {
			return appendInfinity(dst, value[0] == '-'), nil
		}
		return appendTime(dst, parseTime(value), zoned), nil
	}
}

func textDate(dst, value []byte) ([]byte, error) {
	if bytes.HasSuffix(value, []byte("infinity")) {
		return appendInfinity(dst, value[0] == '-'), nil
	}
	return schemas.AppendDate(dst, parseTime(value)), nil
}

// parseTime reads "Y-M-D[ h:m:s[.f][±h[:m[:s]]]][ BC]". Package time cannot:
// the year may have six digits, and the offset seconds.
func parseTime(text []byte) time.Time {
	text, bc := bytes.CutSuffix(text, []byte(" BC"))
	// next reads the number that follows a separator, if that comes next.
	next := func(separator string) (n, digits int) {
		rest, found := bytes.CutPrefix(text, []byte(separator))
		if !found {
			return 0, 0
		}
		for ; digits < len(rest) && '0' <= rest[digits] && rest[digits] <= '9'; digits++ {
			n = n*10 + int(rest[digits]-'0')
		}
		text = rest[digits:]
		return n, digits
	}
	var parts [6]int
	for i, separator := range [...]string{"", "-", "-", " ", ":", ":"} {
		parts[i], _ = next(separator)
	}
	if bc {
		parts[0] = 1 - parts[0]
	}
	nanos, digits := next(".")
	for ; digits < 9; digits++ {
		nanos *= 10
	}
	sign, ahead := "+", 1
	if bytes.HasPrefix(text, []byte("-")) {
		sign, ahead = "-", -1
	}
	for i, separator := range [...]string{sign, ":", ":"} {
		offset, _ := next(separator)
		parts[3+i] -= ahead * offset
	}
	return time.Date(parts[0], time.Month(parts[1]), parts[2], parts[3], parts[4], parts[5], nanos, time.UTC)
}
