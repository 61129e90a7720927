package format

import (
	"encoding/xml"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/waybill/waybill/internal/transform/convert"
	"github.com/waybill/waybill/schemas"
)

// numberStyle is what a cell's number format says that its number means.
type numberStyle struct {
	date, clock bool
	// span is a clock that counts past 24 hours, such as [h]:mm.
	span bool
	// code is for a format such as 00000-0000, which marks an identifier.
	code codeFormat
}

func (w *workbook) readStyles(part string) error {
	codes, inCells := map[int]string{}, false
	return w.scan(part, maxIndexBytes, func(p *xmlPart, e xml.StartElement) error {
		id, _ := strconv.Atoi(attribute(e, "numFmtId"))
		switch {
		case p.depth == 2:
			inCells = e.Name.Local == "cellXfs"
		case p.depth == 3 && e.Name.Local == "numFmt":
			codes[id] = attribute(e, "formatCode")
		case p.depth == 3 && inCells:
			w.styles = append(w.styles, newNumberStyle(id, codes[id]))
		}
		return nil
	})
}

var (
	elapsed = regexp.MustCompile(`\[(h+|m+|s+)\]`)
	// literals are the parts of a format code that show no part of the value.
	literals = regexp.MustCompile(`"[^"]*"|[\\_*].|\[[^\]]*\]|general|standard`)
	// fractions are those of a second, the only digits that a date's format has.
	fractions = regexp.MustCompile(`s[.,]0+`)
)

func newNumberStyle(id int, code string) numberStyle {
	if code == "" {
		// The built-in formats; those from 27 are East Asian, from 71 Thai.
		clock := 18 <= id && id <= 22 || 32 <= id && id <= 35 || 45 <= id && id <= 47 || 75 <= id && id <= 80
		date := 14 <= id && id <= 17 || 27 <= id && id <= 36 || 50 <= id && id <= 58 || 71 <= id && id <= 74 || id == 81
		return numberStyle{date: date && !clock || id == 22 || id == 77, clock: clock, span: id == 46 || id == 79}
	}
	if sections := newCodeFormat(code); sections != nil {
		return numberStyle{code: sections}
	}
	code = strings.ToLower(code)
	span := elapsed.MatchString(code)
	code = literals.ReplaceAllString(elapsed.ReplaceAllString(code, "s"), "")
	// The letters of 0.00 USD are a unit. A later section is for other values.
	if positive, _, _ := strings.Cut(code, ";"); strings.ContainsAny(fractions.ReplaceAllString(positive, ""), "0#") {
		return numberStyle{}
	}
	clock := strings.ContainsAny(code, "hs")
	return numberStyle{date: strings.ContainsAny(code, "yd") || !clock && strings.Contains(code, "m"), clock: clock, span: span}
}

// appendNumber reports false if the text is not a number.
func (w *workbook) appendNumber(dst []byte, text string, style numberStyle) ([]byte, bool) {
	const lastDay = convert.LastSerial
	f, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil:
		return dst, false
	case style.date && f >= 0 && f < lastDay+1:
		return w.appendDay(dst, f, style.clock), true
	case style.clock && !style.span && f > 366 && f < lastDay+1:
		// A timestamp whose format hides the date.
		return w.appendDay(dst, f, true), true
	case style.clock && math.Abs(f) < 100_000:
		return appendClock(dst, time.Duration(math.Round(f*86400e3))*time.Millisecond), true
	case style.code != nil && strings.Trim(text, "0123456789") == "":
		return schemas.AppendString(dst, style.code.show(f, text)), true
	case style.code != nil && f >= 0 && f < 1e21 && f == math.Trunc(f):
		// Some writers store 42 as 42.0 or 4.2E1.
		return schemas.AppendString(dst, style.code.show(f, strconv.FormatFloat(math.Abs(f), 'f', -1, 64))), true
	}
	if digits := strings.TrimPrefix(text, "-"); digits[0] != '0' && strings.Trim(digits, "0123456789") == "" {
		return append(dst, text...), true
	}
	if f != math.Trunc(f) {
		// Spreadsheets show 15 digits; the rest is noise from binary fractions.
		f, _ = strconv.ParseFloat(strconv.FormatFloat(f, 'e', 14, 64), 64)
	}
	return schemas.AppendFloat(dst, f, 64), true
}

func (w *workbook) appendDay(dst []byte, days float64, clock bool) []byte {
	t := convert.FromSerial(days, w.from1904)
	if clock || t.UnixMilli()%86400e3 != 0 {
		return schemas.AppendTimestamp(dst, t)
	}
	return schemas.AppendDate(dst, t)
}
