package extract

import (
	"math"
	"strconv"
	"time"

	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/transform/convert"
	"github.com/waybill/waybill/schemas"
)

// cursorTracker works out where the next read may start.
type cursorTracker struct {
	// wallClock is for values without a zone. They may be in UTC or in the
	// source's zone, so it is the earlier of the two.
	clock, wallClock lake.Cursor
	// highest ignores values past the clock: a row dated 2099 would hide
	// every change until then.
	highest    lake.Cursor
	seen       bool
	mixed      bool         // both times and numbers were seen
	floor      *lake.Cursor // the lowest of a row that failed
	unreadable bool         // a row failed whose cursor is not known
}

func (t *cursorTracker) see(c lake.Cursor, hasZone bool) {
	if !c.IsNumber && (c.Compare(t.clock) > 0 || !hasZone && c.Compare(t.wallClock) > 0) {
		return
	}
	t.mixed = t.mixed || t.seen && c.IsNumber != t.highest.IsNumber
	if !t.seen || c.Compare(t.highest) > 0 {
		t.highest, t.seen = c, true
	}
}

// retry keeps a failed row within the next read.
func (t *cursorTracker) retry(rank lake.Rank) {
	switch c := (lake.Cursor{Whole: rank.Whole, Nanos: rank.Nanos}); {
	case rank.Whole == nullRank: // Every read takes these.
	case rank.Whole == unknownRank:
		t.unreadable = true
	case t.floor == nil || c.Compare(*t.floor) < 0:
		t.floor = &c
	}
}

// next returns the cursor to store, or nil if the next read must be full.
func (t *cursorTracker) next(last *lake.Cursor, bounded bool) *lake.Cursor {
	if !bounded {
		last = nil
	} else if last != nil {
		t.see(*last, true)
	}
	switch {
	case t.mixed || !t.seen || t.highest.Whole <= nullRank+1 || t.floor != nil && t.floor.Whole == nullRank+1:
		return nil
	case t.unreadable:
		return last
	case t.floor != nil && t.floor.Compare(t.highest) < 0:
		return &lake.Cursor{Whole: t.floor.Whole, Nanos: t.floor.Nanos, IsNumber: t.highest.IsNumber}
	}
	return &t.highest
}

func timeCursor(t time.Time) lake.Cursor {
	return lake.Cursor{Whole: t.Unix(), Nanos: int32(t.Nanosecond())}
}

// parseCursor reads a JSON value as a time or a number. Text that is not in
// canonical form goes through toTimestamp.
func parseCursor(value []byte, toTimestamp convert.Func) (lake.Cursor, error) {
	text := schemas.Text(value)
	if c, ok := parseCanonicalTime(text); ok {
		return c, nil
	}
	if whole, err := strconv.ParseInt(string(text), 10, 64); err == nil {
		return lake.Cursor{Whole: whole, IsNumber: true}, nil
	}
	switch string(text) {
	case "Infinity":
		return lake.Cursor{Whole: math.MaxInt64}, nil
	case "-Infinity":
		return lake.Cursor{Whole: math.MinInt64}, nil
	}
	if number, err := strconv.ParseFloat(string(text), 64); err == nil && math.Abs(number) < 1<<53 {
		whole := math.Floor(number)
		return lake.Cursor{Whole: int64(whole), Nanos: int32((number - whole) * 1e9), IsNumber: true}, nil
	}
	canonical, err := toTimestamp(nil, value)
	if err != nil {
		return lake.Cursor{}, err
	}
	if c, ok := parseCanonicalTime(schemas.Text(canonical)); ok {
		return c, nil
	}
	return lake.Cursor{Whole: math.MinInt64}, nil // Blank, or outside the years 0 to 9999.
}

// parseCanonicalTime reads a date, a timestamp or an instant as records spell
// them. It runs once a row, and so takes the standard library's one fast path.
func parseCanonicalTime(text []byte) (lake.Cursor, bool) {
	const midnight = "T00:00:00Z"
	var buffer [len(time.RFC3339Nano)]byte
	switch {
	case len(text) < len(time.DateOnly) || len(text) >= len(buffer) || text[4] != '-':
		return lake.Cursor{}, false
	case len(text) == len(time.DateOnly):
		text = append(append(buffer[:0], text...), midnight...)
	case text[len(text)-1] != 'Z':
		text = append(append(buffer[:0], text...), 'Z')
	}
	var t time.Time
	if t.UnmarshalText(text) != nil {
		return lake.Cursor{}, false
	}
	return timeCursor(t), true
}
