package extract

import (
	"maps"
	"math"
	"slices"

	"github.com/waybill/waybill/internal/store/lake"
)

const (
	// maxStrays is how many rows may lie beyond a leap and still be taken for
	// strays. Each extract reads them again.
	maxStrays = 1000
	// minLeap is the least gap between two numbers that can be a leap.
	minLeap = 1000
	// year2000 is the first Unix time that a number is taken for.
	year2000 = 946_684_800
)

// units are those of a Unix time, in counts to a second.
var units = [...]int64{1, 1e3, 1e6, 1e9}

// numberTracker finds the highest value of a numeric cursor that later changes
// can be trusted to pass. A number does not say what it counts, so there are
// two rules, and a wrong guess in either only makes a read longer:
//
//   - If values read as Unix times between 2000 and now, those past now are left
//     out. Of 1700000000, 1700000060 and 4070908800 (2099), the second counts.
//   - Otherwise a few rows beyond a leap are. Of 1 to 500 and 999999999, 500 counts.
type numberTracker struct {
	times   [len(units)]unixTimes
	ranges  map[uint64]*numberRange // by the leading bits of their values
	latest  *numberRange            // saves most rows the look-up
	leading uint64
}

// unixTimes is the values as times in one unit.
type unixTimes struct {
	now     int64
	highest lake.Cursor // of those from 2000 until now; zero if there are none
	ahead   int64       // counts those past now
}

// numberRange is the values that are within about 1% of one another.
type numberRange struct {
	lowest, highest lake.Cursor
	rows            int64
}

func (n *numberTracker) setClock(now lake.Cursor) {
	for i, unit := range units {
		n.times[i].now = max(now.Whole, 0)*unit + int64(now.Nanos)/(1e9/unit)
	}
}

func (n *numberTracker) see(c lake.Cursor) {
	for i := range n.times {
		switch t := &n.times[i]; {
		case c.Whole > t.now:
			t.ahead++
		case c.Whole >= year2000*units[i] && c.Compare(t.highest) > 0:
			t.highest = c
		}
	}
	leading := math.Float64bits(float64(max(c.Whole, 0))) >> 46 // the exponent and six bits
	if n.latest == nil || leading != n.leading {
		if n.ranges == nil {
			n.ranges = map[uint64]*numberRange{}
		}
		if n.ranges[leading] == nil {
			n.ranges[leading] = &numberRange{lowest: c, highest: c}
		}
		n.latest, n.leading = n.ranges[leading], leading
	}
	r := n.latest
	r.rows++
	if c.Compare(r.highest) > 0 {
		r.highest = c
	} else if c.Compare(r.lowest) < 0 {
		r.lowest = c
	}
}

// trusted is a value that later changes will pass.
type trusted struct {
	cursor lake.Cursor
	unit   int64 // 0 unless it is a Unix time
	ahead  int64 // counts the rows above it
}

// settle reports false if no value can be trusted. For a column that is known to
// count, a value that passes the clock holds the cursor no longer than a stray does.
func (n *numberTracker) settle(counts, bounded bool) (trusted, bool) {
	// The smallest unit comes first: to a column in seconds, a value in
	// milliseconds is far in the future.
	for i, t := range n.times {
		if t.highest.IsNumber && (!counts || t.ahead <= maxStrays) {
			return trusted{t.highest, units[i], t.ahead}, true
		}
	}
	order := slices.Sorted(maps.Keys(n.ranges))
	if len(order) == 0 {
		return trusted{}, false
	}
	above := n.ranges[order[len(order)-1]]
	best, rows := trusted{cursor: above.highest}, above.rows
	for _, leading := range slices.Backward(order[:len(order)-1]) {
		if rows > maxStrays {
			break
		}
		below := n.ranges[leading]
		top := float64(below.highest.Whole)
		if float64(above.lowest.Whole)-top > max(minLeap, top/100) {
			best = trusted{cursor: below.highest, ahead: rows}
		}
		above, rows = below, rows+below.rows
	}
	// A small table may hold nothing but times in the future.
	onlyStrays := !bounded && rows <= maxStrays && best.cursor.Whole > n.times[0].now
	return best, !onlyStrays
}
