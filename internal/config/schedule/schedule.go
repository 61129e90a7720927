package schedule

import (
	"math"
	"time"

	"github.com/robfig/cron/v3"
	"github.com/zeebo/xxh3"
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
	shift   time.Duration
}

// Next returns the first run later than after, in after's location.
//
// A job with a fixed time runs once on the days when the clocks change: at the
// change if its time is skipped, and on the first pass if it is repeated.
// One such as "*/15 * * * *" keeps its rhythm.
func (s Schedule) Next(after time.Time) time.Time {
	return s.unshifted(after.Add(-s.shift)).Add(s.shift)
}

// Period returns the shortest time between two runs in a row, among the first
// 32 of a year.
func (s Schedule) Period() time.Duration {
	s.zone = time.UTC
	shortest, at := time.Duration(math.MaxInt64), s.unshifted(time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC))
	for range 32 {
		next := s.unshifted(at)
		shortest, at = min(shortest, next.Sub(at)), next
	}
	return shortest
}

// Spread picks a part of a period by a seed, in whole seconds and at least one,
// so that schedules shifted by those of different seeds do not start together.
func Spread(period time.Duration, seed string) time.Duration {
	return time.Duration(1+xxh3.HashString(seed)%uint64(max(period/time.Second, 1))) * time.Second
}

// Shifted returns the schedule with every run moved on. An "@every" then keeps
// to the clock, and not to when it was first planned.
func (s Schedule) Shifted(by time.Duration) Schedule {
	s.shift = by
	return s
}

func (s Schedule) unshifted(after time.Time) time.Time {
	if s.every > 0 && s.shift > 0 {
		return after.Truncate(s.every).Add(s.every)
	}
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
