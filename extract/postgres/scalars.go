package postgres

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math"
	"strconv"

	"github.com/waybill/waybill/schemas"
)

var errMalformed = errors.New("the server sent a value in a form that is not PostgreSQL's")

func textString(dst, value []byte) ([]byte, error) {
	return schemas.AppendString(dst, value), nil
}

// textPadded drops the padding of char(n), as a cast to text does.
func textPadded(dst, value []byte) ([]byte, error) {
	return schemas.AppendString(dst, bytes.TrimRight(value, " ")), nil
}

func textBool(dst, value []byte) ([]byte, error) {
	return strconv.AppendBool(dst, string(value) == "t"), nil
}

func binaryBool(dst, value []byte) ([]byte, error) {
	return strconv.AppendBool(dst, string(value) == "\x01"), nil
}

func textNumber(dst, value []byte) ([]byte, error) {
	if n := len(value); n == 0 || value[n-1] > '9' { // NaN, Infinity, -Infinity
		return schemas.AppendString(dst, value), nil
	}
	return append(dst, value...), nil
}

func textFloat(bits int) encoder {
	return func(dst, value []byte) ([]byte, error) {
		f, err := strconv.ParseFloat(string(value), bits)
		return schemas.AppendFloat(dst, f, bits), err
	}
}

func binaryFloat32(dst, value []byte) ([]byte, error) {
	if len(value) != 4 {
		return dst, errMalformed
	}
	return schemas.AppendFloat(dst, float64(math.Float32frombits(binary.BigEndian.Uint32(value))), 32), nil
}

func binaryFloat64(dst, value []byte) ([]byte, error) {
	if len(value) != 8 {
		return dst, errMalformed
	}
	return schemas.AppendFloat(dst, math.Float64frombits(binary.BigEndian.Uint64(value)), 64), nil
}

// textMoney reads an amount in any locale's format: every one prints all the
// digits in order, and marks a debt with a minus or with parentheses.
func textMoney(scale int) encoder {
	return func(dst, value []byte) ([]byte, error) {
		var room [32]byte
		digits := room[:0]
		for _, c := range value {
			if '0' <= c && c <= '9' {
				digits = append(digits, c)
			}
		}
		whole := len(digits) - scale
		if whole < 1 {
			return dst, errMalformed
		}
		if bytes.ContainsAny(value, "-(−") {
			dst = append(dst, '-')
		}
		dst = append(dst, digits[:whole]...)
		if scale > 0 {
			dst = append(append(dst, '.'), digits[whole:]...)
		}
		return dst, nil
	}
}

func binaryUUID(dst, value []byte) ([]byte, error) {
	if len(value) != 16 {
		return dst, errMalformed
	}
	const digits = "0123456789abcdef"
	dst = append(dst, `"00000000-0000-0000-0000-000000000000"`...)
	text := (*[38]byte)(dst[len(dst)-38:])
	for i, at := range [16]uint8{1, 3, 5, 7, 10, 12, 15, 17, 20, 22, 25, 27, 29, 31, 33, 35} {
		text[at], text[at+1] = digits[value[i]>>4], digits[value[i]&15]
	}
	return dst, nil
}

func textBytes(dst, value []byte) ([]byte, error) {
	data, err := hex.AppendDecode(nil, bytes.TrimPrefix(value, []byte(`\x`)))
	return schemas.AppendBytes(dst, data), err
}

func binaryBytes(dst, value []byte) ([]byte, error) {
	return schemas.AppendBytes(dst, value), nil
}
