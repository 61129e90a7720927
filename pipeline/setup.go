package pipeline

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/outbound/pace"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/load"
)

// setup is a config with what is built from it. It never changes: a run keeps
// the one that it started with, and a reload makes another.
type setup struct {
	*config.Config
	sources map[string]extract.Source // by dataset
	outlets map[string]*outlet        // by destination
	// followers lists the streams that name each stream in their `after`.
	followers map[string][]string
	// needs lists the other datasets that each one's streams come after.
	needs map[string][]string
}

// outlet is a destination with the gate that its streams share.
type outlet struct {
	destinations.Destination
	gate *pace.Gate
}

// Reload puts a config in force for the runs that start from now on. If it
// fails, the old one stays.
func (e *Engine) Reload(ctx context.Context, c *config.Config) error {
	old := e.setup.Load()
	s, err := e.build(c, old)
	if err != nil {
		return err
	}
	if e.serving() {
		if err := e.update(ctx, func(t *txn) error { t.setup = s; return t.planSchedules() }); err != nil {
			return err
		}
	}
	e.setup.Store(s)
	old.closeUnlessIn(s)
	return nil
}

func (e *Engine) build(c *config.Config, old *setup) (*setup, error) {
	s := &setup{Config: c, sources: map[string]extract.Source{}, outlets: map[string]*outlet{}, followers: map[string][]string{}, needs: map[string][]string{}}
	for name, d := range c.Datasets {
		var err error
		if s.sources[name], err = e.options.NewSource(c.Sources[d.Source], d); err != nil {
			return nil, fmt.Errorf("dataset %q: %w", name, err)
		}
	}
	for name, d := range c.Destinations {
		if old != nil && reflect.DeepEqual(old.Destinations[name], d) {
			s.outlets[name] = old.outlets[name]
			continue
		}
		destination, err := e.options.NewDestination(d)
		if err != nil {
			return nil, fmt.Errorf("destination %q: %w", name, err)
		}
		s.outlets[name] = &outlet{destination, e.gateFor(d, old)}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Streams)) {
		stream := c.Streams[name]
		for _, earlier := range s.earlier(stream) {
			s.followers[earlier.Name] = append(s.followers[earlier.Name], name)
			if stream.IsEnabled && earlier.Dataset != stream.Dataset && !slices.Contains(s.needs[stream.Dataset], earlier.Dataset) {
				s.needs[stream.Dataset] = append(s.needs[stream.Dataset], earlier.Dataset)
			}
		}
	}
	return s, nil
}

// gateFor lets a destination's limits, and a pause that it asked for, go on
// holding across a reload.
func (e *Engine) gateFor(d *config.Destination, old *setup) *pace.Gate {
	gate := pace.NewGate(limitsOf(d), e.clock)
	if old == nil || old.outlets[d.Name] == nil {
		return gate
	}
	before := old.outlets[d.Name].gate
	if limitsOf(old.Destinations[d.Name]) == limitsOf(d) {
		return before
	}
	gate.Hold(e.clock.Until(before.OpensAt()))
	return gate
}

func limitsOf(d *config.Destination) pace.Limits {
	return pace.Limits{Concurrency: d.MaxConcurrency, RecordsPerMinute: d.MaxRecordsPerMinute, RequestsPerMinute: d.MaxRequestsPerMinute}
}

// closeUnlessIn releases the connections of the outlets that next does not keep.
func (s *setup) closeUnlessIn(next *setup) {
	if s == nil {
		return
	}
	for name, o := range s.outlets {
		if next == nil || next.outlets[name] != o {
			_ = o.Close() // Only idle connections are lost.
		}
	}
}

// earlier returns the enabled streams that a stream comes after.
func (s *setup) earlier(stream *config.Stream) (streams []*config.Stream) {
	for _, name := range stream.After {
		if s.Streams[name].IsEnabled {
			streams = append(streams, s.Streams[name])
		}
	}
	return streams
}

// childrenFirst orders datasets so that each comes before those it needs.
// Read in that order, a row never refers to a parent that was not yet read.
func (s *setup) childrenFirst(datasets []string) (ordered []string) {
	wanted, seen := map[string]bool{}, map[string]bool{}
	for _, name := range datasets {
		wanted[name] = true
	}
	var visit func(string)
	visit = func(name string) {
		if seen[name] {
			return
		}
		seen[name] = true
		for _, parent := range s.needs[name] {
			visit(parent)
		}
		if wanted[name] {
			ordered = append(ordered, name)
		}
	}
	for _, name := range slices.Backward(datasets) {
		visit(name)
	}
	slices.Reverse(ordered)
	return ordered
}

// has reports whether the config has a run's dataset or stream.
func (s *setup) has(kind run.Kind, subject string) bool {
	if kind == run.Extract {
		return s.Datasets[subject] != nil
	}
	return s.Streams[subject] != nil
}

func (s *setup) provider(dataset string) string {
	return s.Sources[s.Datasets[dataset].Source].ProviderID
}

func (e *Engine) extractJob(s *setup, dataset string) *extract.Job {
	return &extract.Job{Config: s.Config, Dataset: s.Datasets[dataset], Source: s.sources[dataset], Lake: e.options.Lake, Now: e.now()}
}

func (e *Engine) loadJob(s *setup, name string) *load.Job {
	stream := s.Streams[name]
	o := s.outlets[stream.Destination]
	return &load.Job{Config: s.Config, Stream: stream, Destination: o.Destination, Gate: o.gate, Lake: e.options.Lake, Clock: e.clock}
}
