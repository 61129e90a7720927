package load

import (
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/internal/config"
)

type signer struct {
	destinations.Destination
	spent time.Duration
}

func (s *signer) TimeOnRSA() time.Duration { return s.spent }

func TestALoadSaysWhenRSABindsIt(t *testing.T) {
	for name, c := range map[string]struct {
		took, spent time.Duration
		notice      string
	}{
		"bound":           {10 * time.Second, 9 * time.Second, `RSA took 90% of this load's time; give destination "crm" a secret`},
		"a slow receiver": {10 * time.Second, time.Second, ""},
		"a few records":   {10 * time.Millisecond, 9 * time.Millisecond, ""},
	} {
		clock, to := clockwork.NewFakeClock(), &signer{spent: time.Hour} // on earlier loads
		job := &Job{
			Config: &config.Config{Destinations: map[string]*config.Destination{"crm": {MaxConcurrency: 1}}},
			Stream: &config.Stream{Settings: config.Settings{Destination: "crm"}}, Destination: to, Clock: clock,
		}
		notice := job.watchSigning()
		clock.Advance(c.took)
		to.spent += c.spent
		if got := notice(); !strings.Contains(got, c.notice) || c.notice == "" && got != "" {
			t.Errorf("%s: got %q, want %q", name, got, c.notice)
		}
	}
}
