package schedule

import (
	"time"

	"github.com/robfig/cron/v3"
)

// Schedule says when a job runs. The zero Schedule never does.
type Schedule struct {
	every time.Duration
	// wall matches readings of the clock in zone, written as if they were UTC.
	wall *cron.SpecSchedule
	zone *time.Location
	// makesUp runs once, as the clocks go forward, for the times they skip.
	makesUp bool
	// repeats runs in both passes of the hour that the clocks repeat.
	repeats bool
}

// Next returns the first run later than after, in after's location.
//
// A job with a fixed time runs once on the days when the clocks change: at the
// change if its time is skipped, and on the first pass if it is repeated.
// One such as "*/15 * * * *" keeps its rhythm.
func (s Schedule) Next(after time.Time) time.Time {
	if s.every > 0 {
		return after.Truncate(time.Second).Add(s.every)
	}
	if s.wall == nil {
		return time.Time{}
	}
	// Each turn searches one stretch of time in which the zone's offset holds.
	from := after.Truncate(time.Second).In(s.zone)
	inside := from
	for {
		offset := offsetAt(inside)
		start, end := inside.ZoneBounds()
		if !end.IsZero() && !end.After(inside) {
			// ZoneBounds ends a leap year a day early where it extrapolates rules.
			end = end.Add(24 * time.Hour)
		}
		reading := s.nextReading(from.UTC().Add(offset))
		run := reading.Add(-offset).In(s.zone)
		switch {
		case end.IsZero() || run.Before(end):
			seen := !start.IsZero() && reading.Before(start.Add(offsetAt(start.Add(-time.Second))))
			if s.repeats || !seen {
				return run.In(after.Location())
			}
			from = run
		case s.makesUp && reading.Before(end.Add(offsetAt(end))):
			return end.In(after.Location())
		default:
			from, inside = end.Add(-time.Second), end
		}
	}
}

func (s Schedule) nextReading(after time.Time) time.Time {
	if next := s.wall.Next(after); !next.IsZero() {
		return next
	}
	// The library looks five years ahead, and 29 February can be eight away.
	return s.wall.Next(after.AddDate(4, 0, 0))
}

func offsetAt(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}
