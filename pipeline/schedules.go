package pipeline

import (
	"context"
	"slices"
	"time"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/config/schedule"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
)

// A dataset's next times are stored, and moved on in the transaction that
// queues its extract. So a schedule fires once however many nodes look, and
// once, not once for each time missed, after the server was down.

// nextTime returns nil for no schedule. The config has checked that it parses.
func nextTime(spec string, d *config.Dataset, after time.Time) *time.Time {
	if spec == "" {
		return nil
	}
	parsed, err := schedule.Parse(spec, d.Timezone)
	if err != nil {
		return nil
	}
	return new(parsed.Next(after).UTC())
}

func schedulesOf(d *config.Dataset) string {
	return d.Schedule + "\n" + d.FullSchedule + "\n" + d.Timezone
}

// plan works out the next times of a dataset whose schedules have changed, and
// reports whether they had.
func plan(standing *control.Subject, d *config.Dataset, now time.Time) bool {
	if standing.Schedules == schedulesOf(d) {
		return false
	}
	standing.Schedules, standing.NextRun, standing.NextFull = schedulesOf(d), nextTime(d.Schedule, d, now), nextTime(d.FullSchedule, d, now)
	return true
}

func (t *txn) planSchedules() error {
	for name, d := range t.Datasets {
		if standing := t.Subject(run.Extract, name); plan(standing, d, t.now) {
			t.PutSubject(standing)
		}
	}
	return nil
}

// known keeps the due subjects that this config has something to do about.
func (s *setup) known(due []*control.Subject) []*control.Subject {
	return slices.DeleteFunc(due, func(standing *control.Subject) bool {
		return !s.has(standing.Kind, standing.Name) || standing.Kind == run.Load && !s.probes(standing)
	})
}

// fireSchedules queues the extracts and probes whose time has come.
func (t *txn) fireSchedules() {
	var datasets []string
	full := map[string]bool{}
	due := func(next *time.Time) bool { return next != nil && !next.After(t.now) }
	for _, standing := range t.known(t.DueSubjects(t.now)) {
		if standing.Kind == run.Load {
			t.probeIfDue(standing)
			continue
		}
		d := t.Datasets[standing.Name]
		if due(standing.NextRun) {
			standing.NextRun = nextTime(d.Schedule, d, t.now)
		}
		if full[d.Name] = due(standing.NextFull); full[d.Name] {
			standing.NextFull = nextTime(d.FullSchedule, d, t.now)
		}
		t.PutSubject(standing)
		datasets = append(datasets, d.Name)
	}
	t.queueExtracts(datasets, func(name string) run.ExtractOptions { return run.ExtractOptions{Full: full[name]} })
}

const tidyInterval = 5 * time.Minute

func (e *Engine) tidyLoop(ctx context.Context) {
	for {
		e.complain("old runs, events or files could not be removed", e.Tidy(ctx))
		select {
		case <-e.clock.After(tidyInterval):
		case <-ctx.Done():
			return
		}
	}
}

// Tidy removes what is past its retention. A server does so by itself.
func (e *Engine) Tidy(ctx context.Context) error {
	for more := true; more && ctx.Err() == nil; {
		if err := e.update(ctx, func(t *txn) error { more = t.Prune(t.now.Add(-t.Retention)); return nil }); err != nil {
			return err
		}
	}
	if e.options.Tidy == nil {
		return nil
	}
	return e.options.Tidy(ctx, e.Config())
}
