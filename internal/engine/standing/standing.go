package standing

import (
	"context"
	"time"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/engine/setup"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
)

// standingOf is what the control store has on a dataset or stream.
type standingOf struct {
	*control.Subject
	active *run.Run
}

func (rd *Reader) standings(ctx context.Context, s *setup.Setup, kind run.Kind, subjects []string) (all []standingOf, err error) {
	for _, name := range subjects {
		if !s.Has(kind, name) {
			return nil, s.Unknown(kind.Noun(), name)
		}
	}
	err = rd.View(ctx, func(tx *control.Tx) {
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
					rd.ShowProgress(&r.Run)
					standing.active = &r.Run
				}
			}
			all = append(all, standing)
		}
	})
	return all, err
}

// Datasets returns how the named datasets stand.
func (rd *Reader) Datasets(ctx context.Context, names ...string) ([]run.Dataset, error) {
	s := rd.Setup()
	standings, err := rd.standings(ctx, s, run.Extract, names)
	if err != nil {
		return nil, err
	}
	datasets := make([]run.Dataset, len(standings))
	for i, standing := range standings {
		d := s.Dataset(standing.Name)
		stored, err := rd.Lake.Dataset(ctx, d.Key)
		if err != nil {
			return nil, err
		}
		PlanTimes(standing.Subject, d.Dataset, rd.Clock.Now().UTC())
		datasets[i] = run.Dataset{
			ID: d.Name, SourceID: d.Source, ProviderID: d.Provider(), Type: d.Type, PrimaryKey: d.PrimaryKey,
			Schedule: d.Schedule, Timezone: d.Timezone, StreamIDs: []string{}, Records: stored.Live,
			NextRunAt: standing.DueAt(), IsLate: isLate(d.Dataset, standing.LastSuccessAt, rd.Clock.Now().UTC()),
			LastSuccessAt: standing.LastSuccessAt, LastRun: standing.Last, ActiveRun: standing.active,
		}
		for _, stream := range d.Streams {
			datasets[i].StreamIDs = append(datasets[i].StreamIDs, stream.Name)
		}
	}
	return datasets, nil
}

// isLate allows one scheduled time for the extract that may be under way.
func isLate(d *config.Dataset, lastSuccess *time.Time, now time.Time) bool {
	due := lastSuccess
	for i := 0; i < 2 && due != nil; i++ {
		due = NextTime(d.Schedule, d, *due)
	}
	return due != nil && due.Before(now)
}

// Streams returns how the named streams stand.
func (rd *Reader) Streams(ctx context.Context, names ...string) ([]run.Stream, error) {
	s := rd.Setup()
	standings, err := rd.standings(ctx, s, run.Load, names)
	if err != nil {
		return nil, err
	}
	streams := make([]run.Stream, len(standings))
	for i, standing := range standings {
		c := s.Stream(standing.Name)
		streams[i] = run.Stream{
			ID: c.Name, DatasetID: c.Dataset, DestinationID: c.Destination, ProviderID: c.Of.Provider(), After: c.After,
			IsEnabled: c.IsEnabled, IsPaused: standing.Paused, IsWaiting: standing.Waiting,
			LastSuccessAt: standing.LastSuccessAt, LastRun: standing.Last, ActiveRun: standing.active,
		}
		stream := &streams[i]
		if b := standing.Breaker; b != nil {
			stream.IsCircuitBroken, stream.CircuitBrokenAt, stream.CircuitBrokenError = true, &b.Since, b.Cause
		}
		if Probes(c, standing.Subject) {
			stream.NextProbeAt = &standing.Breaker.NextProbe
		}
		if err := rd.addBacklog(ctx, c, stream); err != nil {
			return nil, err
		}
	}
	return streams, nil
}

// backlog is a count with what it was counted from.
type backlog struct {
	run.Backlog
	of          *setup.Stream
	seq, writes uint64
	// restUntil keeps counting from taking more than a twentieth of the time
	// while the count keeps changing.
	restUntil time.Time
}

func (rd *Reader) addBacklog(ctx context.Context, c *setup.Stream, stream *run.Stream) error {
	dataset, err := rd.Lake.Dataset(ctx, c.Of.Key)
	if err != nil {
		return err
	}
	state, err := rd.Lake.Stream(ctx, c.Key)
	if err != nil {
		return err
	}
	job := c.Job()
	if notice := job.Moved(state); notice != "" {
		stream.Notices = append(stream.Notices, notice)
	}

	rd.mu.Lock()
	last := rd.backlogs[stream.ID]
	rd.mu.Unlock()
	started := rd.Clock.Now()
	same, resting := last.seq == dataset.Seq && last.writes == state.Writes, started.Before(last.restUntil)
	// Time alone makes a record that awaits acknowledgement owed.
	if last.of == c && (same && (last.AwaitingAck == 0 || resting) || resting && stream.ActiveRun != nil) {
		stream.Backlog = last.Backlog
		return nil
	}
	if stream.Backlog, err = job.Backlog(ctx); err != nil {
		return err
	}
	rd.mu.Lock()
	defer rd.mu.Unlock()
	if rd.backlogs == nil {
		rd.backlogs = map[string]backlog{}
	}
	rd.backlogs[stream.ID] = backlog{stream.Backlog, c, dataset.Seq, state.Writes, started.Add(20 * rd.Clock.Since(started))}
	return nil
}
