package pace

import (
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
)

func TestARetryCountsAgainstTheRate(t *testing.T) {
	for name, c := range map[string]struct {
		limits      Limits
		wait, opens time.Duration
	}{
		"no limit":     {Limits{}, time.Second, time.Second},
		"a short wait": {Limits{RequestsPerMinute: 6}, time.Second, 20 * time.Second},
		"a long wait":  {Limits{RequestsPerMinute: 6}, 30 * time.Second, 40 * time.Second},
		"by records":   {Limits{RecordsPerMinute: 60}, time.Second, 10 * time.Second},
	} {
		clock := clockwork.NewFakeClock()
		c.limits.Concurrency = 1
		gate := NewGate(c.limits, clock)
		if err := gate.Enter(t.Context(), 5); err != nil {
			t.Fatal(err)
		}
		gate.Retry(c.wait, 5)
		if opens := clock.Until(gate.OpensAt()); opens != c.opens {
			t.Errorf("%s: the next request may start in %s, want %s", name, opens, c.opens)
		}
	}
}
