package sqlsource

import (
	"fmt"

	"github.com/waybill/waybill/extract"
)

// Since returns the condition for the rows of a quoted column that are at or
// past a bound, or null. It returns nothing for a bound that does not fit.
//
// The bound is written out: given any argument, some drivers would take each ?
// in a user's query for a placeholder.
type Since func(column string, bound extract.Bound) string

// SinceNumber is the Since of integers and decimals.
func SinceNumber(column string, bound extract.Bound) string {
	if !bound.IsNumber {
		return ""
	}
	return fmt.Sprintf("%[1]s >= %[2]d OR %[1]s IS NULL", column, bound.Number)
}

// SinceTime returns the Since of a date or time. The bound, in UTC, is spelled
// in the layout, which rounds down, and takes the place of the %s in literal:
//
//	SinceTime("DATE '%s'", time.DateOnly)
func SinceTime(literal, layout string) Since {
	return func(column string, bound extract.Bound) string {
		if bound.IsNumber {
			return ""
		}
		return fmt.Sprintf("%[1]s >= %[2]s OR %[1]s IS NULL", column, fmt.Sprintf(literal, bound.Time.UTC().Format(layout)))
	}
}

// Microseconds is the layout of SQL's usual timestamp.
const Microseconds = "2006-01-02 15:04:05.999999"
