package console

import (
	"cmp"

	"github.com/waybill/waybill/internal/run"
)

// severity orders lists: the lower, the sooner someone should look.
type severity int

const (
	broken severity = iota
	failing
	late
	troubled
	paused
	owing
	working
	unused
	well
	disabled
)

// A condition is the one thing most worth saying of a stream or dataset.
type condition struct {
	severity
	Label, Tone string
	// Why is empty if the label says it all.
	Why string
	// Run is the run to blame, if there is one.
	Run *run.Run
}

func failed(r *run.Run) bool {
	return r != nil && r.Error != nil && (r.Status == run.Failed || r.Status == run.Interrupted)
}

func partial(r *run.Run) bool { return r != nil && r.Status == run.Partial }

func datasetCondition(d *run.Dataset) condition {
	switch {
	case failed(d.LastRun):
		return condition{failing, "Extract failed", "bad", d.LastRun.Error.Message, d.LastRun}
	case d.IsLate:
		return condition{late, "Late", "warn", "Two scheduled times have passed since the last extract that committed.", nil}
	case partial(d.LastRun):
		return condition{troubled, "Rows failed", "warn", plural(d.LastRun.Errored, "row", "rows") + " failed in the last extract.", d.LastRun}
	case d.ActiveRun != nil:
		return activity(d.ActiveRun, "Extracting")
	case d.LastSuccessAt == nil:
		return condition{unused, "Not run yet", "idle", "", nil}
	}
	return condition{well, "Up to date", "good", "", nil}
}

// streamCondition counts the dataset's troubles too: a stream that owes
// nothing is still stale if its source cannot be read.
func streamCondition(s *run.Stream, d *run.Dataset) condition {
	source := datasetCondition(d)
	switch {
	case !s.IsEnabled:
		return condition{disabled, "Disabled", "idle", "", nil}
	case s.IsCircuitBroken:
		return condition{broken, "Broken", "bad", cmp.Or(s.CircuitBrokenError, &run.Error{}).Message, nil}
	case s.IsPaused:
		return condition{paused, "Paused", "idle", "", nil}
	case failed(s.LastRun):
		return condition{failing, "Load failed", "bad", s.LastRun.Error.Message, s.LastRun}
	case source.severity <= late:
		return source
	case s.IsWaiting:
		return condition{troubled, "Waiting", "warn", "A stream that this one comes after has not loaded.", nil}
	case partial(s.LastRun):
		return condition{troubled, "Records failed", "warn", plural(s.LastRun.Errored, "record", "records") + " failed in the last load.", s.LastRun}
	case source.severity == troubled:
		return source
	case s.ActiveRun != nil:
		return activity(s.ActiveRun, "Loading")
	case s.Owed > 0:
		return condition{owing, "Owed", "info", "", nil}
	case s.AwaitingAck > 0:
		return condition{owing, "Awaiting ack", "info", "", nil}
	case s.LastSuccessAt == nil:
		return condition{unused, "Not run yet", "idle", "", nil}
	}
	return condition{well, "Up to date", "good", "", nil}
}

func activity(r *run.Run, doing string) condition {
	if r.Status == run.Queued {
		return condition{working, "Queued", "info", "", nil}
	}
	return condition{working, doing, "busy", "", nil}
}
