package expression

import (
	"fmt"
	"regexp"
	"sync"
	"time"
)

// methods are those of time.Time and time.Duration that an expression may
// call. Local, which depends on the machine, is not among them.
var methods = []string{
	"Add", "AddDate", "After", "Before", "Day", "Equal", "Format", "Hour", "Hours", "In", "IsZero",
	"Microseconds", "Milliseconds", "Minute", "Minutes", "Month", "Nanosecond", "Round", "Second", "Seconds",
	"String", "Sub", "Truncate", "UTC", "Unix", "UnixMicro", "UnixMilli", "Weekday", "Year", "YearDay",
}

// layouts accept a fraction after the seconds, as all of Go's do.
var layouts = []string{
	time.RFC3339, "2006-01-02T15:04:05", time.DateOnly, time.DateTime, "2006-01-02 15:04:05Z07:00", time.TimeOnly,
}

func toTime(value any) (time.Time, error) {
	switch v := value.(type) {
	case time.Time:
		return v, nil
	case string:
		for _, layout := range layouts {
			if t, err := time.ParseInLocation(layout, v, time.UTC); err == nil {
				return t, nil
			}
		}
	}
	return time.Time{}, fmt.Errorf(`%s is not a date; give its layout, as in date(x, "02/01/2006")`, describe(value))
}

func toTimes(a, b any) (x, y time.Time, err error) {
	if x, err = toTime(a); err == nil {
		y, err = toTime(b)
	}
	return x, y, err
}

// date is date(text), date(text, layout) and date(text, layout, zone).
func date(args ...any) (_ any, err error) {
	if len(args) == 1 {
		return toTime(args[0])
	}
	text, isText := args[0].(string)
	layout, isLayout := args[1].(string)
	if !isText || !isLayout {
		return nil, fmt.Errorf("date needs a text and a layout, not %s and %s", describe(args[0]), describe(args[1]))
	}
	zone := time.UTC
	if len(args) == 3 {
		if zone, err = toZone(args[2]); err != nil {
			return nil, err
		}
	}
	t, err := time.ParseInLocation(layout, text, zone)
	if err != nil {
		return nil, fmt.Errorf("%s is not a date in the layout %q", describe(text), layout)
	}
	// Go takes an abbreviation that the zone does not use to mean UTC.
	if name, _ := t.Zone(); t.Location() != zone && name != "UTC" && name != "GMT" && !layoutOffset.MatchString(layout) {
		return nil, fmt.Errorf(`%s has the ambiguous time zone %s; name the zone that uses it, as in date(x, layout, "America/Chicago")`, describe(text), name)
	}
	return t, nil
}

var (
	layoutOffset = regexp.MustCompile(`[-Z]07`)
	// foreignLayout finds the fields of other languages' layouts, which Go's
	// would take as text to copy.
	foreignLayout = regexp.MustCompile(`(?i)yy|\b(dd+|mm+|hh)\b|%[a-z]`)
)

func toZone(value any) (*time.Location, error) {
	if name, ok := value.(string); ok && name != "Local" && name != "localtime" {
		if zone, ok := zones.Load(name); ok {
			return zone.(*time.Location), nil
		}
		if zone, err := time.LoadLocation(name); err == nil {
			zones.Store(name, zone)
			return zone, nil
		}
	}
	return nil, fmt.Errorf(`%s is not a time zone; name one such as "Europe/Berlin"`, describe(value))
}

// zones holds each *time.Location by name, since loading one reads a file.
var zones sync.Map

// receiver is the value whose method is called: text is read as a date.
func receiver(args ...any) (any, error) {
	if span, ok := args[0].(time.Duration); ok {
		return span, nil
	}
	return toTime(args[0])
}
