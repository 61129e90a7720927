package standing

import (
	"github.com/waybill/waybill/internal/engine/setup"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
)

// WhyNoLoad returns what stops a stream's loads, or nil.
func WhyNoLoad(stream *setup.Stream, s *control.Subject) *run.Error {
	switch {
	case !stream.IsEnabled:
		return run.Errorf(run.BlameConfig, run.CodeStreamDisabled, "stream %q is disabled; set is_enabled: true in the config", s.Name)
	case s.Paused:
		return run.Errorf(run.BlameOperator, run.CodeStreamPaused, "stream %q is paused; run `waybill resume %[1]s`", s.Name)
	case s.Breaker != nil:
		return run.Errorf(run.BlameDestination, run.CodeCircuitBroken,
			"the circuit breaker of stream %q is set (%s); mend the destination, then run `waybill reset %[1]s`", s.Name, s.Breaker.Cause.Message)
	}
	return nil
}

// Probes reports whether a stream's breaker is set and is to be probed. The
// stream may be nil.
func Probes(stream *setup.Stream, s *control.Subject) bool {
	return s.Breaker != nil && !s.Paused && stream != nil && stream.AutoReset && stream.IsEnabled
}
