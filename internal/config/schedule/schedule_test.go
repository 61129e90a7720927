package schedule

import (
	"strings"
	"testing"
	"time"
)

func TestNext(t *testing.T) {
	const la, layout = "America/Los_Angeles", "2006-01-02T15:04Z07:00"
	// Each case gives a start, then the runs that follow it.
	for _, test := range [][3]string{
		{"0 2 * * *", la, "2025-03-08T02:00-08:00 2025-03-09T03:00-07:00 2025-03-10T02:00-07:00"},
		{"0,30 2,3 * * *", la, "2025-03-09T01:00-08:00 2025-03-09T03:00-07:00 2025-03-09T03:30-07:00 2025-03-10T02:00-07:00"},
		{"30 1 * * *", la, "2025-11-01T01:30-07:00 2025-11-02T01:30-07:00 2025-11-03T01:30-08:00"},
		{"30 1 * * *", la, "2025-11-02T01:10-08:00 2025-11-03T01:30-08:00"},
		{"0 2 * * *", la, "2025-11-01T02:00-07:00 2025-11-02T02:00-08:00 2025-11-03T02:00-08:00"},
		{"*/15 * * * *", la, "2025-11-02T01:30-07:00 2025-11-02T01:45-07:00 2025-11-02T01:00-08:00 2025-11-02T01:15-08:00"},
		{"*/15 * * * *", la, "2025-03-09T01:45-08:00 2025-03-09T03:00-07:00 2025-03-09T03:15-07:00"},
		{"30 * * * *", la, "2025-03-09T01:30-08:00 2025-03-09T03:30-07:00"},
		{"@hourly", la, "2025-11-02T01:00-07:00 2025-11-02T01:00-08:00 2025-11-02T02:00-08:00"},
		{"@daily", "America/Santiago", "2025-09-06T00:00-04:00 2025-09-07T01:00-03:00 2025-09-08T00:00-03:00"},
		{"15 2 * * *", "Australia/Lord_Howe", "2025-10-04T02:15+10:30 2025-10-05T02:30+11:00 2025-10-06T02:15+11:00"},
		{"0 12 * * *", "Europe/Berlin", "2040-12-30T12:00+01:00 2040-12-31T12:00+01:00 2041-01-01T12:00+01:00"},
		{"0 0 29 2 *", la, "2096-02-29T00:00-08:00 2104-02-29T00:00-08:00"},
		{"0 0 * * 7", "", "2025-06-02T00:00Z 2025-06-08T00:00Z 2025-06-15T00:00Z"},
		{"0 0 * * 6-7", "", "2025-06-02T00:00Z 2025-06-07T00:00Z 2025-06-08T00:00Z 2025-06-14T00:00Z"},
		{"0 0 * * SAT-Sun", "", "2025-06-02T00:00Z 2025-06-07T00:00Z 2025-06-08T00:00Z 2025-06-14T00:00Z"},
		{"0 0 * * 3-7/2", "", "2025-06-02T00:00Z 2025-06-04T00:00Z 2025-06-06T00:00Z 2025-06-08T00:00Z 2025-06-11T00:00Z"},
		{"0 0 * * 4-7/2", "", "2025-06-06T00:00Z 2025-06-07T00:00Z 2025-06-12T00:00Z"},
		{" @every 1h 30m ", la, "2025-11-02T01:00-07:00 2025-11-02T01:30-08:00"},
	} {
		s, err := Parse(test[0], test[1])
		if err != nil {
			t.Fatal(test[0], err)
		}
		times := strings.Fields(test[2])
		at, _ := time.Parse(layout, times[0])
		for _, text := range times[1:] {
			want, _ := time.Parse(layout, text)
			if at = s.Next(at); !at.Equal(want) {
				t.Errorf("%q in %s: got %s, want %s", test[0], test[1], at, text)
			}
		}
	}
}

func TestErrors(t *testing.T) {
	for _, test := range [][3]string{
		{"TZ=UTC", "", "timezone key"},
		{"CRON_TZ=UTC 0 0 * * *", "", "timezone key"},
		{"0 0 30 2 *", "", "never runs"},
		{", * * * *", "", "never runs"},
		{"", "", "five fields"},
		{"0 0 0 * * *", "", "not 6"},
		{"0 0 * * 8", "", "weekday 0-7"},
		{"@dayly", "", `did you mean "@daily"`},
		{"@every 0s", "", "at least one"},
		{"@every 1.5s", "", "whole seconds"},
		{"@daily", "Berlin", "IANA"},
		{"@daily", "Local", "IANA"},
	} {
		if _, err := Parse(test[0], test[1]); err == nil || !strings.Contains(err.Error(), test[2]) {
			t.Errorf("%q: got %v, want %q", test[0], err, test[2])
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, spec := range []string{"*/15 * * * *", "30 1 * * 5-7", "0 0 29 feb *", "@every 30s", "TZ=UTC"} {
		f.Add(spec, uint32(1762072200))
	}
	f.Fuzz(func(t *testing.T, spec string, unix uint32) {
		s, err := Parse(spec, "America/Los_Angeles")
		if after := time.Unix(int64(unix), 5); err == nil && !s.Next(after).After(after) {
			t.Errorf("%q after %s gives %s", spec, after, s.Next(after))
		}
	})
}
