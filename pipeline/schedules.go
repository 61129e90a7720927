package pipeline

import (
	"context"
	"slices"
	"time"

	"github.com/waybill/waybill/internal/engine/setup"
	"github.com/waybill/waybill/internal/engine/standing"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
)

// A dataset's next times are stored, and moved on in the transaction that
// queues its extract. So a schedule fires once however many nodes look, and
// once, not once for each time missed, after the server was down.

func (t *txn) planSchedules() error {
	for _, name := range t.Datasets("") {
		if subject := t.Subject(run.Extract, name); standing.PlanTimes(subject, t.Dataset(name).Dataset, t.now) {
			t.PutSubject(subject)
		}
	}
	return nil
}

// known keeps the due subjects that this config has something to do about.
func known(s *setup.Setup, due []*control.Subject) []*control.Subject {
	return slices.DeleteFunc(due, func(subject *control.Subject) bool {
		return !s.Has(subject.Kind, subject.Name) || subject.Kind == run.Load && !standing.Probes(s.Stream(subject.Name), subject)
	})
}

// fireSchedules queues the extracts and probes whose time has come.
func (t *txn) fireSchedules() {
	var datasets []string
	full := map[string]bool{}
	due := func(next *time.Time) bool { return next != nil && !next.After(t.now) }
	for _, subject := range known(t.Setup, t.DueSubjects(t.now)) {
		if subject.Kind == run.Load {
			t.probeIfDue(subject)
			continue
		}
		d := t.Dataset(subject.Name).Dataset
		if due(subject.NextRun) {
			subject.NextRun = standing.NextTime(d.Schedule, d, t.now)
		}
		if full[d.Name] = due(subject.NextFull); full[d.Name] {
			subject.NextFull = standing.NextTime(d.FullSchedule, d, t.now)
		}
		t.PutSubject(subject)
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
		if err := e.update(ctx, func(t *txn) error { more = t.Prune(t.now.Add(-t.Config.Retention)); return nil }); err != nil {
			return err
		}
	}
	if e.options.Tidy == nil {
		return nil
	}
	return e.options.Tidy(ctx, e.Config())
}
