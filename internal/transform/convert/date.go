package convert

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/waybill/waybill/internal/transform/setting"
	"github.com/waybill/waybill/schemas"
)

var (
	errDate      = setting.Errorf("date_format", "is not a date; write it like 2024-03-25, or set date_format")
	errNoSuchDay = errors.New("is not a day of the calendar; correct it, or check date_format")
	errDayMonth  = setting.Errorf("date_format", "is ambiguous: the day or the month may come first; set date_format to DD/MM/YYYY or MM/DD/YYYY")
	errShortYear = setting.Errorf("date_format", "is ambiguous: it has no four-digit year; set date_format, such as DD/MM/YY")
	errHasTime   = errors.New("has a time of day, which a date would lose; make the type timestamp under columns")
	errCount     = setting.Errorf("date_format", "is a number, not a date; if it is a spreadsheet's count of days, set date_format: excel; if it counts seconds or milliseconds from 1970, set date_format to unix or unix_ms")
)

// moment is a date and time as written.
type moment struct {
	year, month, day     int
	hour, minute, second int
	fraction             []byte // without trailing zeros
	zoned                bool
	offset               int // seconds east of UTC
}

func (m *moment) wallClock() time.Time {
	return time.Date(m.year, time.Month(m.month), m.day, m.hour, m.minute, m.second, 0, time.UTC)
}

func (f *dateFormat) date(dst, text []byte, _ bool) ([]byte, error) {
	if out, ok := appendSpecial(dst, text); ok {
		return out, nil
	}
	m, err := f.parse(text)
	if err != nil {
		return dst, err
	}
	if m.hour+m.minute+m.second+len(m.fraction) > 0 {
		return dst, errHasTime
	}
	return schemas.AppendDate(dst, m.wallClock()), nil
}

func (f *dateFormat) timestamp(dst, text []byte, _ bool) ([]byte, error) {
	if out, ok := appendSpecial(dst, text); ok {
		return out, nil
	}
	m, err := f.parse(text)
	if err != nil {
		return dst, err
	}
	t := m.wallClock().Add(-time.Duration(m.offset) * time.Second)
	if t.Year() < 1 || t.Year() > 9999 {
		return dst, errNoSuchDay
	}
	// The fraction is copied, since it may be finer than time.Time.
	dst = schemas.AppendTimestamp(dst, t)
	dst = dst[:len(dst)-1]
	if len(m.fraction) > 0 {
		dst = append(append(dst, '.'), m.fraction...)
	}
	if m.zoned {
		dst = append(dst, 'Z')
	}
	return append(dst, '"'), nil
}

// appendSpecial knows MySQL's zero date and PostgreSQL's infinite ones.
func appendSpecial(dst, text []byte) ([]byte, bool) {
	switch {
	case bytes.HasPrefix(text, []byte("0000-00-00")) && len(bytes.Trim(text, "0-:. ")) == 0:
		return append(dst, "null"...), true
	case oneOf(text, "infinity"):
		return append(dst, `"Infinity"`...), true
	case oneOf(text, "-infinity"):
		return append(dst, `"-Infinity"`...), true
	}
	return dst, false
}

func (f *dateFormat) parse(text []byte) (moment, error) {
	if f.unit != 0 {
		if m, ok := f.sinceEpoch(text); ok {
			return m, nil
		}
	}
	if f.serial {
		if days, ok := serialOf(text); ok {
			return f.fromSerial(days)
		}
	}
	s := scanner{text: text, format: f}
	if err := s.scan(); err != nil {
		if _, isCount := serialOf(text); isCount {
			return moment{}, errCount
		}
		return moment{}, err
	}
	m, err := f.place(s.moment, s.fields)
	if err != nil {
		return m, err
	}
	if m.year < 1 || m.month < 1 || m.month > 12 || m.wallClock().Day() != m.day {
		if f.order != "" {
			return m, setting.Errorf("date_format", "is not a day of the calendar under date_format %q; correct one or the other", f.text)
		}
		return m, errNoSuchDay
	}
	return m, nil
}

func (f *dateFormat) sinceEpoch(text []byte) (moment, bool) {
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	count, err := strconv.ParseInt(string(whole), 10, 64)
	fraction = bytes.TrimRight(fraction, "0")
	if err != nil || digits(fraction) != len(fraction) || len(fraction) > 0 && whole[0] == '-' {
		return moment{}, false
	}
	t := time.Unix(count, 0).UTC()
	if f.unit == time.Millisecond {
		t = time.UnixMilli(count).UTC()
		fraction = bytes.TrimRight(fmt.Appendf(nil, "%03d%s", t.Nanosecond()/1e6, fraction), "0")
	}
	m := moment{year: t.Year(), month: int(t.Month()), day: t.Day(), fraction: fraction, zoned: true}
	m.hour, m.minute, m.second = t.Clock()
	return m, m.year >= 1 && m.year <= 9999
}

// place decides which of the three fields is the year, the month and the day.
func (f *dateFormat) place(m moment, fields [3]field) (moment, error) {
	a, b, c := fields[0], fields[1], fields[2]
	order := f.order
	switch {
	case a.width == 4:
		if order != "ydm" || b.named {
			order = "ymd"
		}
	case c.width != 4:
		if !f.shortYear {
			return m, errShortYear
		}
	case a.named:
		order = "mdy"
	case b.named:
		order = "dmy"
	case order == "dmy", order == "mdy":
	case a.value > 12, a.value == b.value:
		order = "dmy"
	case b.value > 12:
		order = "mdy"
	default:
		return m, errDayMonth
	}
	for i, field := range fields {
		switch {
		case order[i] == 'm' && field.width <= 2:
			m.month = field.value
		case order[i] == 'd' && !field.named && field.width <= 2:
			m.day = field.value
		case order[i] == 'y' && field.width == 4:
			m.year = field.value
		case order[i] == 'y' && field.width == 2:
			// As in POSIX: 69 is 1969 and 68 is 2068.
			m.year = 1969 + (field.value+31)%100
		default:
			return m, errDate
		}
	}
	return m, nil
}
