package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/waybill/waybill/internal/alerts"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/testkit/rig"
)

// start runs a test in parallel, on a server whose clock stands still.
func start(t *testing.T, config rig.Simple) (*rig.Rig, *rig.Table) {
	t.Helper()
	t.Parallel()
	r := rig.Start(t, config.YAML(), rig.Options{Serve: true, FakeClock: true})
	return r, r.Table("users")
}

// want compares values as they print.
func want(t *testing.T, what string, got, expected any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(expected) {
		t.Fatalf("%s:\n got %v\nwant %v", what, got, expected)
	}
}

func says(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in: %s", part, text)
		}
	}
}

// ended describes a run by its status and error code.
func ended(r run.Run) string {
	if r.Error == nil {
		return string(r.Status)
	}
	return string(r.Status) + " " + r.Error.Code
}

// syncOne extracts users, and returns the one load that must follow.
func syncOne(t *testing.T, r *rig.Rig) run.Run {
	t.Helper()
	extract, loads := r.Sync("users")
	if len(loads) != 1 {
		t.Fatalf("%d loads followed an extract that ended with %s %v", len(loads), extract.Status, extract.Error)
	}
	return loads[0]
}

// sent returns the sorted IDs that arrived since it was last called.
func sent(r *rig.Rig) []string {
	return slices.Sorted(slices.Values(rig.IDs(r.Receiver.Take())))
}

// events returns the event log, oldest first.
func events(t *testing.T, r *rig.Rig, eventType string) (all []alerts.Event) {
	t.Helper()
	want(t, "reading events", r.Control.View(t.Context(), func(tx *control.Tx) error {
		stored, _ := tx.Events(control.EventFilter{Type: eventType}, control.Page{Size: 1000})
		for _, event := range slices.Backward(stored) {
			all = append(all, event.Event)
		}
		return nil
	}), nil)
	return all
}

func failuresOf(t *testing.T, r *rig.Rig, of run.Run) (all []string) {
	t.Helper()
	want(t, "reading failures", r.Control.View(t.Context(), func(tx *control.Tx) error {
		for _, failure := range tx.Failures(of.ID) {
			all = append(all, failure.RecordID+":"+failure.Code)
		}
		return nil
	}), nil)
	slices.Sort(all)
	return all
}

// refusal returns the code with which a load is refused.
func refusal(r *rig.Rig, stream string) string {
	_, err := r.Engine.Load(context.Background(), stream, run.LoadOptions{})
	if refused, ok := errors.AsType[*run.Refusal](err); ok {
		return refused.Code
	}
	return fmt.Sprint("not refused: ", err)
}

// gate holds back a receiver's answers until the returned function is called.
func gate(receiver *rig.Receiver, reply rig.Reply) (open func()) {
	wait := make(chan struct{})
	reply.Wait = wait
	receiver.Always(reply)
	return func() { close(wait) }
}

func untilRequests(t *testing.T, receiver *rig.Receiver, n int) {
	t.Helper()
	rig.Eventually(t, fmt.Sprint(n, " requests have arrived"), func() bool { return len(receiver.Requests()) >= n })
}

// refusing answers with a status whenever a request carries one of the records.
func refusing(status int, ids ...string) func(*rig.Request) rig.Reply {
	return func(request *rig.Request) rig.Reply {
		if slices.ContainsFunc(ids, request.Has) {
			return rig.Reply{Status: status, Body: "no, thank you"}
		}
		return rig.Reply{}
	}
}
