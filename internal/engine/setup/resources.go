package setup

import (
	"maps"
	"slices"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/load"
)

// Provider is one whose data comes in, with the sorted names of what is theirs.
type Provider struct {
	ID                         string
	Sources, Datasets, Streams []string
}

// Source is a source with what refers to it.
type Source struct {
	*config.Source
	// Config defines it, and knows its secrets.
	Config   *config.Config
	Datasets []*Dataset

	kit *Kit
}

// Dataset is a dataset with what it refers to, and what refers to it.
type Dataset struct {
	*config.Dataset
	// Key is what the lake knows it by.
	Key  string
	From *Source
	// Streams are in order of name, disabled ones too.
	Streams []*Stream
	// Needs are the other datasets that its streams come after.
	Needs, NeededBy []*Dataset
}

// Stream is a stream with what it refers to, and what refers to it.
type Stream struct {
	*config.Stream
	// Key is what the lake knows it by.
	Key string
	Of  *Dataset
	To  *Outlet
	// Earlier are the enabled streams that it comes after; Followers come after it.
	Earlier, Followers []*Stream
}

// Provider is the ID of the one whose data it is.
func (d *Dataset) Provider() string { return d.From.ProviderID }

// add links the sources, datasets and streams of a config.
func (s *Setup) add(c *config.Config) {
	for _, name := range slices.Sorted(maps.Keys(c.Sources)) {
		source := &Source{Source: c.Sources[name], Config: c, kit: s.kit}
		s.sources.put(name, source)
		if s.Provider(source.ProviderID) == nil {
			s.providers.put(source.ProviderID, &Provider{ID: source.ProviderID})
		}
		p := s.Provider(source.ProviderID)
		p.Sources = append(p.Sources, name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Datasets)) {
		d := &Dataset{Dataset: c.Datasets[name], Key: name, From: s.Source(c.Datasets[name].Source)}
		s.datasets.put(name, d)
		p := s.Provider(d.Provider())
		d.From.Datasets, p.Datasets = append(d.From.Datasets, d), append(p.Datasets, name)
	}
	streams := slices.Sorted(maps.Keys(c.Streams))
	for _, name := range streams {
		stream := &Stream{Stream: c.Streams[name], Key: name, Of: s.Dataset(c.Streams[name].Dataset), To: s.outlets[c.Streams[name].Destination]}
		s.streams.put(name, stream)
		p := s.Provider(stream.Of.Provider())
		stream.Of.Streams, p.Streams = append(stream.Of.Streams, stream), append(p.Streams, name)
	}
	for _, name := range streams {
		s.order(s.Stream(name))
	}
}

// order links a stream to those that it comes after.
func (s *Setup) order(stream *Stream) {
	for _, name := range stream.After {
		earlier := s.Stream(name)
		if !earlier.IsEnabled {
			continue
		}
		stream.Earlier, earlier.Followers = append(stream.Earlier, earlier), append(earlier.Followers, stream)
		if child, parent := stream.Of, earlier.Of; stream.IsEnabled && child != parent && !slices.Contains(child.Needs, parent) {
			child.Needs, parent.NeededBy = append(child.Needs, parent), append(parent.NeededBy, child)
		}
	}
}

// ChildrenFirst orders datasets so that each comes before those it needs.
// Read in that order, a row never refers to a parent that was not yet read.
func (s *Setup) ChildrenFirst(datasets []string) (ordered []string) {
	wanted, seen := map[string]bool{}, map[*Dataset]bool{}
	for _, name := range datasets {
		wanted[name] = true
	}
	var visit func(*Dataset)
	visit = func(d *Dataset) {
		if seen[d] {
			return
		}
		seen[d] = true
		for _, parent := range d.Needs {
			visit(parent)
		}
		if wanted[d.Name] {
			ordered = append(ordered, d.Name)
		}
	}
	for _, name := range slices.Backward(datasets) {
		visit(s.Dataset(name))
	}
	slices.Reverse(ordered)
	return ordered
}

// Job returns an extract that starts now.
func (d *Dataset) Job() (*extract.Job, error) {
	kit := d.From.kit
	source, err := kit.NewSource(d.From.Source, d.Dataset)
	if err != nil {
		return nil, err
	}
	return &extract.Job{Config: d.From.Config, Dataset: d.Dataset, Source: source, Lake: kit.Lake, Now: kit.Clock.Now().UTC().Truncate(time.Microsecond)}, nil
}

// Job returns work on the stream.
func (s *Stream) Job() *load.Job {
	from := s.Of.From
	return &load.Job{
		Config: from.Config, Stream: s.Stream, StreamKey: s.Key, DatasetKey: s.Of.Key,
		Destination: s.To.Sender, Gate: s.To.Gate, Lake: from.kit.Lake, Clock: from.kit.Clock,
	}
}
