package extract

import (
	"testing"
	"time"

	"github.com/waybill/waybill/internal/transform/convert"
	"github.com/waybill/waybill/schemas"
)

// FuzzParseCursor holds the parser to the standard library on instants, and to
// a cursor that can be compared on everything else.
func FuzzParseCursor(f *testing.F) {
	for _, seed := range []string{
		"2026-03-01", "2026-03-01T10:00:00.123456789Z", "2026-03-01T10:00:00", "2026-03-01 10:00:00+02:00", "0000-01-01", "2026-02-30",
		"42", "-1.5", "-1e-30", "1e400", "9223372036854775808", "NaN", "Infinity", "-Infinity", "", " ",
	} {
		f.Add(seed)
	}
	toTimestamp, err := convert.New(schemas.Timestamp, convert.Options{})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text string) {
		cursor, err := parseCursor(schemas.AppendString(nil, text), toTimestamp)
		if err != nil {
			return
		}
		if cursor.Nanos < 0 || cursor.Nanos > 1e9 {
			t.Fatalf("%q gave %+v, whose fraction is out of range", text, cursor)
		}
		if want, err := time.Parse(time.RFC3339Nano, text); err == nil && want.UTC().Year() > 0 && want.UTC().Year() < 10000 && cursor != timeCursor(want) {
			t.Fatalf("%q gave %+v, want %+v", text, cursor, timeCursor(want))
		}
	})
}
