// Package schedule reads cron schedules and finds their next run.
package schedule

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // Containers and Windows often have no zone files.

	"github.com/robfig/cron/v3"

	"github.com/waybill/waybill/internal/transform/names"
)

var (
	descriptors = []string{"@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"}
	weekdays    = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}
)

// Parse reads five cron fields, a word such as @daily, or "@every 30s".
// An empty timezone is UTC.
func Parse(spec, timezone string) (Schedule, error) {
	zone, err := Zone(timezone)
	if err != nil {
		return Schedule{}, err
	}
	fields := strings.Fields(strings.ToLower(spec))
	switch {
	case strings.Contains(spec, "="):
		return Schedule{}, errors.New("a schedule cannot name a time zone; remove TZ= and use the timezone key")
	case len(fields) > 0 && fields[0] == "@every":
		every, err := time.ParseDuration(strings.Join(fields[1:], ""))
		if err != nil || every < time.Second || every%time.Second != 0 {
			return Schedule{}, errors.New("@every needs whole seconds, at least one; write it like @every 30s, 15m or 24h")
		}
		return Schedule{every: every}, nil
	case len(fields) == 1 && fields[0][0] == '@':
		if !slices.Contains(descriptors, fields[0]) {
			return Schedule{}, fmt.Errorf("unknown schedule %q%s", fields[0], names.Hint(descriptors, fields[0]))
		}
	case len(fields) == 5:
		fields[4] = sundayAsZero(fields[4])
	default:
		return Schedule{}, fmt.Errorf(`a schedule has five fields (minute, hour, day, month, weekday), not %d; write it like "*/15 * * * *", "@daily" or "@every 30s"`, len(fields))
	}

	parsed, err := cron.ParseStandard(strings.Join(fields, " "))
	if err != nil {
		return Schedule{}, fmt.Errorf("%w; the fields are minute 0-59, hour 0-23, day 1-31, month 1-12 and weekday 0-7", err)
	}
	wall := parsed.(*cron.SpecSchedule)
	wall.Location = time.UTC
	if wall.Minute == 0 || wall.Hour == 0 || wall.Next(time.Unix(0, 0)).IsZero() {
		return Schedule{}, errors.New("this schedule never runs; choose a time and a day that its months have")
	}
	const allHours = 1<<24 - 1
	hourly := wall.Hour&allHours == allHours
	return Schedule{wall: wall, zone: zone, makesUp: !hourly, repeats: hourly || fields[0][0] == '*'}, nil
}

// Zone finds a time zone by its IANA name. An empty name is UTC.
func Zone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	// Local would let the nodes of a cluster disagree.
	if err != nil || name == "Local" {
		return nil, fmt.Errorf("unknown time zone %q; use an IANA name such as Europe/Berlin or UTC", name)
	}
	return zone, nil
}

// sundayAsZero rewrites the weekdays that the parser refuses: 7, and ranges
// that end on Sunday. So 5-7 and fri-sun become 5,6,0.
func sundayAsZero(field string) string {
	var days []string
	for part := range strings.SplitSeq(field, ",") {
		span, stepText, hasStep := strings.Cut(part, "/")
		firstText, lastText, isRange := strings.Cut(span, "-")
		if !isRange {
			lastText = firstText
		}
		first, last, step := weekday(firstText), weekday(lastText), 1
		if hasStep {
			step, _ = strconv.Atoi(stepText) // The parser reports a bad step.
		}
		if last == 0 && first > 0 {
			last = 7
		}
		if first == 7 && last > 0 && last < 7 {
			days = append(days, "0"+part[len(firstText):])
			continue
		}
		if last != 7 || first < 0 || first > 7 || step < 1 {
			days = append(days, part)
			continue
		}
		for day := first; day <= last; day += min(step, 8) {
			days = append(days, strconv.Itoa(day%7))
		}
	}
	return strings.Join(days, ",")
}

// weekday is negative for text that is neither a number nor a day's name.
func weekday(text string) int {
	if day, err := strconv.Atoi(text); err == nil {
		return day
	}
	return slices.Index(weekdays, text)
}
