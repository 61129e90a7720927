package convert

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"time"
)

// LastSerial is 31 December 9999 as a spreadsheet counts days.
const LastSerial = 2958465

// FromSerial returns the time, to the millisecond, for a spreadsheet's count of days.
func FromSerial(days float64, from1904 bool) time.Time {
	epoch := time.Date(1899, 12, 30, 0, 0, 0, 0, time.UTC)
	switch {
	case from1904:
		epoch = time.Date(1904, 1, 1, 0, 0, 0, 0, time.UTC)
	case days < 60:
		// Excel counts a 29 February 1900.
		epoch = epoch.AddDate(0, 0, 1)
	}
	return time.UnixMilli(epoch.UnixMilli() + int64(math.Round(days*86400e3))).UTC()
}

// serialOf reads a count of days, with either decimal separator.
func serialOf(text []byte) (float64, bool) {
	whole := digits(text)
	number := string(text[:whole])
	if rest := text[whole:]; len(rest) > 0 {
		if rest[0] != '.' && rest[0] != ',' || digits(rest[1:]) != len(rest)-1 {
			return 0, false
		}
		number += "." + string(rest[1:])
	}
	days, err := strconv.ParseFloat(number, 64)
	return days, err == nil && days < LastSerial+1
}

func (f *dateFormat) fromSerial(days float64) (moment, error) {
	// Neither the 0th of January nor the 29th of February 1900 was a day.
	if !f.from1904 && (days < 1 || math.Floor(days) == 60) {
		return moment{}, errNoSuchDay
	}
	t := FromSerial(days, f.from1904)
	if t.Year() > 9999 {
		return moment{}, errNoSuchDay
	}
	m := moment{year: t.Year(), month: int(t.Month()), day: t.Day(), fraction: bytes.TrimRight(fmt.Appendf(nil, "%03d", t.Nanosecond()/1e6), "0")}
	m.hour, m.minute, m.second = t.Clock()
	return m, nil
}
