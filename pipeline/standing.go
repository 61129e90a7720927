package pipeline

import (
	"context"
	"time"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
)

// standingOf is what the control store has on a dataset or stream.
type standingOf struct {
	*control.Subject
	active *run.Run
}

func (e *Engine) standings(ctx context.Context, s *setup, kind run.Kind, subjects []string) (all []standingOf, err error) {
	for _, name := range subjects {
		if !s.has(kind, name) {
			return nil, s.unknown(noun(kind), name)
		}
	}
	err = e.view(ctx, func(tx *control.Tx) {
		shown := map[string]control.Active{}
		for _, r := range tx.ActiveRuns() {
			if _, ok := shown[r.Subject]; r.Kind == kind && (!ok || r.Status == run.Running) {
				shown[r.Subject] = r
			}
		}
		for _, name := range subjects {
			standing := standingOf{Subject: tx.Subject(kind, name)}
			if active, ok := shown[name]; ok {
				if r := tx.Run(active.ID); r != nil {
					e.showProgress(&r.Run)
					standing.active = &r.Run
				}
			}
			all = append(all, standing)
		}
	})
	return all, err
}

// Datasets returns how the named datasets stand.
func (e *Engine) Datasets(ctx context.Context, names ...string) ([]run.Dataset, error) {
	s := e.setup.Load()
	standings, err := e.standings(ctx, s, run.Extract, names)
	if err != nil {
		return nil, err
	}
	datasets := make([]run.Dataset, len(standings))
	for i, standing := range standings {
		d := s.Datasets[standing.Name]
		stored, err := e.options.Lake.Dataset(ctx, d.Name)
		if err != nil {
			return nil, err
		}
		plan(standing.Subject, d, e.now())
		datasets[i] = run.Dataset{
			ID: d.Name, SourceID: d.Source, ProviderID: s.provider(d.Name), Type: d.Type, PrimaryKey: d.PrimaryKey,
			Schedule: d.Schedule, Timezone: d.Timezone, StreamIDs: []string{}, Records: stored.Live,
			NextRunAt: standing.DueAt(), IsLate: isLate(d, standing.LastSuccessAt, e.now()),
			LastSuccessAt: standing.LastSuccessAt, LastRun: standing.Last, ActiveRun: standing.active,
		}
		for _, stream := range s.StreamsOf(d.Name) {
			datasets[i].StreamIDs = append(datasets[i].StreamIDs, stream.Name)
		}
	}
	return datasets, nil
}

// isLate allows one scheduled time for the extract that may be under way.
func isLate(d *config.Dataset, lastSuccess *time.Time, now time.Time) bool {
	due := lastSuccess
	for i := 0; i < 2 && due != nil; i++ {
		due = nextTime(d.Schedule, d, *due)
	}
	return due != nil && due.Before(now)
}

// Streams returns how the named streams stand.
func (e *Engine) Streams(ctx context.Context, names ...string) ([]run.Stream, error) {
	s := e.setup.Load()
	standings, err := e.standings(ctx, s, run.Load, names)
	if err != nil {
		return nil, err
	}
	streams := make([]run.Stream, len(standings))
	for i, standing := range standings {
		c := s.Streams[standing.Name]
		streams[i] = run.Stream{
			ID: c.Name, DatasetID: c.Dataset, DestinationID: c.Destination, ProviderID: s.provider(c.Dataset), After: c.After,
			IsEnabled: c.IsEnabled, IsPaused: standing.Paused, IsWaiting: standing.Waiting,
			LastSuccessAt: standing.LastSuccessAt, LastRun: standing.Last, ActiveRun: standing.active,
		}
		stream := &streams[i]
		if b := standing.Breaker; b != nil {
			stream.IsCircuitBroken, stream.CircuitBrokenAt, stream.CircuitBrokenError = true, &b.Since, b.Cause
		}
		if s.probes(standing.Subject) {
			stream.NextProbeAt = &standing.Breaker.NextProbe
		}
		if err := e.addBacklog(ctx, s, stream); err != nil {
			return nil, err
		}
	}
	return streams, nil
}

// backlog is a count with what it was counted from.
type backlog struct {
	run.Backlog
	setup       *setup
	seq, writes uint64
	// restUntil keeps counting from taking more than a twentieth of the time
	// while the count keeps changing.
	restUntil time.Time
}

func (e *Engine) addBacklog(ctx context.Context, s *setup, stream *run.Stream) error {
	dataset, err := e.options.Lake.Dataset(ctx, stream.DatasetID)
	if err != nil {
		return err
	}
	state, err := e.options.Lake.Stream(ctx, stream.ID)
	if err != nil {
		return err
	}
	job := e.loadJob(s, stream.ID)
	if notice := job.Moved(state); notice != "" {
		stream.Notices = append(stream.Notices, notice)
	}

	e.mu.Lock()
	last := e.backlogs[stream.ID]
	e.mu.Unlock()
	started := e.clock.Now()
	same, resting := last.seq == dataset.Seq && last.writes == state.Writes, started.Before(last.restUntil)
	// Time alone makes a record that awaits acknowledgement owed.
	if last.setup == s && (same && (last.AwaitingAck == 0 || resting) || resting && stream.ActiveRun != nil) {
		stream.Backlog = last.Backlog
		return nil
	}
	if stream.Backlog, err = job.Backlog(ctx); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.backlogs[stream.ID] = backlog{stream.Backlog, s, dataset.Seq, state.Writes, started.Add(20 * e.clock.Since(started))}
	return nil
}
