package console

import "github.com/waybill/waybill/internal/run"

// A condition is the one thing most worth saying of a stream or dataset. That
// it needs attention, and why, is the engine's verdict.
type condition struct {
	// place orders lists: the lower, the sooner someone should look.
	place       int
	Label, Tone string
	// Attention is nil if there is no trouble.
	*run.Attention
}

// Places after those of the reasons for attention. What is merely under way
// has that of what is well, so that healthy rows stay still.
const (
	paused = iota + 100
	owing
	unused
	well
	disabled
)

var reasons = map[run.Reason]string{
	run.Unreadable: "Unreadable", run.Invalid: "Cannot run", run.CircuitBroken: "Broken", run.Held: "Held", run.LoadFailed: "Load failed", run.ExtractFailed: "Extract failed",
	run.Waiting: "Waiting", run.Moved: "Moved", run.Stale: "Stale", run.Late: "Late",
	run.RecordsFailed: "Records failed", run.AckTimeout: "Acks overdue", run.RowsFailed: "Rows failed",
}

func troubled(a *run.Attention) condition {
	c := condition{a.Reason.Rank(), reasons[a.Reason], "warn", a}
	if a.Reason.Stops() {
		c.Tone = "bad"
	}
	return c
}

func datasetCondition(d *run.Dataset) condition {
	switch {
	case d.NeedsAttention:
		return troubled(d.Attention)
	case d.IsProviderPaused:
		return condition{paused, "Paused", "idle", nil}
	case d.ActiveRun != nil:
		return activity(d.ActiveRun, "Extracting")
	case d.LastSuccessAt == nil:
		return condition{unused, "Not run yet", "idle", nil}
	}
	return condition{well, "Up to date", "good", nil}
}

func streamCondition(s *run.Stream) condition {
	switch {
	case s.NeedsAttention:
		return troubled(s.Attention)
	case !s.IsEnabled:
		return condition{disabled, "Disabled", "idle", nil}
	case s.IsPaused, s.IsProviderPaused:
		return condition{paused, "Paused", "idle", nil}
	case s.ActiveRun != nil:
		return activity(s.ActiveRun, "Loading")
	case s.Owed > 0:
		return condition{owing, "Owed", "info", nil}
	case s.AwaitingAck > 0:
		return condition{owing, "Awaiting ack", "info", nil}
	case s.LastSuccessAt == nil:
		return condition{unused, "Not run yet", "idle", nil}
	}
	return condition{well, "Up to date", "good", nil}
}

func activity(r *run.Run, doing string) condition {
	if r.Status == run.Queued {
		return condition{well, "Queued", "info", nil}
	}
	return condition{well, doing, "busy", nil}
}
