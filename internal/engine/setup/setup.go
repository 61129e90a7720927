// Package setup is the config in force, with its names resolved and its
// adapters made. A Setup never changes: a run keeps the one that it started
// with, and a reload makes another.
package setup

import (
	"fmt"
	"maps"
	"slices"

	"github.com/jonboulle/clockwork"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/transform/names"
)

// Kit is what every setup of one engine is built with.
type Kit struct {
	NewSource      func(*config.Source, *config.Dataset) (extract.Source, error)
	NewDestination func(*config.Destination) (destinations.Destination, error)
	Lake           lake.Lake
	Clock          clockwork.Clock
}

// Setup is safe for concurrent use. Its lookups return nil for an unknown name.
type Setup struct {
	// Config is the operator's. Look sources, datasets and streams up in the
	// Setup, which may have more.
	Config *config.Config

	kit       *Kit
	outlets   map[string]*Outlet
	sources   index[*Source]
	datasets  index[*Dataset]
	streams   index[*Stream]
	providers index[*Provider]
}

// Build makes a config's setup. It takes over the outlets of old, which may be
// nil, wherever their settings are the same.
func (k *Kit) Build(c *config.Config, old *Setup) (*Setup, error) {
	s := &Setup{Config: c, kit: k}
	if err := s.openOutlets(old); err != nil {
		return nil, err
	}
	s.add(c)
	for _, name := range slices.Sorted(maps.Keys(c.Datasets)) {
		if _, err := s.Dataset(name).Job(); err != nil {
			return nil, fmt.Errorf("dataset %q: %w", name, err)
		}
	}
	return s, nil
}

func (s *Setup) Source(name string) *Source   { return s.sources.get(name) }
func (s *Setup) Dataset(name string) *Dataset { return s.datasets.get(name) }
func (s *Setup) Stream(name string) *Stream   { return s.streams.get(name) }
func (s *Setup) Provider(id string) *Provider { return s.providers.get(id) }
func (s *Setup) Providers() []string          { return s.providers.names() }

// Sources lists one provider's names, or everybody's for "". Like Datasets and
// Streams it is sorted, and the caller must not change it.
func (s *Setup) Sources(provider string) []string {
	if provider == "" {
		return s.sources.names()
	}
	return s.providerOrNone(provider).Sources
}

func (s *Setup) Datasets(provider string) []string {
	if provider == "" {
		return s.datasets.names()
	}
	return s.providerOrNone(provider).Datasets
}

func (s *Setup) Streams(provider string) []string {
	if provider == "" {
		return s.streams.names()
	}
	return s.providerOrNone(provider).Streams
}

func (s *Setup) providerOrNone(id string) *Provider {
	if p := s.Provider(id); p != nil {
		return p
	}
	return new(Provider)
}

// DatasetOf returns the dataset that a run of this kind and subject works on.
func (s *Setup) DatasetOf(kind run.Kind, subject string) *Dataset {
	if kind == run.Extract {
		return s.Dataset(subject)
	}
	if stream := s.Stream(subject); stream != nil {
		return stream.Of
	}
	return nil
}

// Has reports whether there is such a dataset or stream.
func (s *Setup) Has(kind run.Kind, subject string) bool { return s.DatasetOf(kind, subject) != nil }

// Unknown refuses the name of a "source", "dataset" or "stream" that there is not.
func (s *Setup) Unknown(what, name string) error {
	var known []string
	switch what {
	case "source":
		known = slices.Sorted(maps.Keys(s.Config.Sources))
	case "dataset":
		known = slices.Sorted(maps.Keys(s.Config.Datasets))
	case "stream":
		known = slices.Sorted(maps.Keys(s.Config.Streams))
	}
	return &run.Refusal{Code: run.CodeNotFound, Message: fmt.Sprintf("there is no %s %q%s", what, name, names.Hint(known, name))}
}
