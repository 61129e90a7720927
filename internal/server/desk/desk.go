// Package desk is what the API and the console read and do. They reach datasets,
// streams, runs and events through a Desk alone, so that narrowing one to a
// provider narrows all that they show and change.
package desk

import (
	"context"
	"fmt"

	"github.com/waybill/waybill/internal/engine/providers"
	"github.com/waybill/waybill/internal/engine/setup"
	"github.com/waybill/waybill/internal/engine/standing"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/pipeline"
)

// Desk is safe for concurrent use.
type Desk struct {
	engine  *pipeline.Engine
	reader  *standing.Reader
	control control.Store
	// scope is what the caller is held to, and provider what the desk is narrowed
	// to. An operator who looks at one provider has the second alone.
	scope    providers.Scope
	provider string
	// asked is the provider that was last asked for, to name in a refusal.
	asked string
}

// New returns the operator's desk, which has everything.
func New(engine *pipeline.Engine, store control.Store) Desk {
	return Desk{engine: engine, reader: engine.Reader(), control: store}
}

// Within returns the desk of a caller who is held to a scope.
func (d Desk) Within(scope providers.Scope) Desk {
	d.scope = scope
	return d.For(scope.Provider)
}

// nobody is no provider's ID.
const nobody = "\x00"

// For returns a desk at which nothing of other providers exists. It never
// widens one: "" leaves it as it is.
func (d Desk) For(provider string) Desk {
	switch {
	case d.provider == "":
		d.provider, d.asked = provider, provider
	case provider != "" && provider != d.provider:
		d.provider, d.asked = nobody, provider
	}
	return d
}

func (d Desk) has(provider string) bool { return d.provider == "" || d.provider == provider }

func notFound(what, id string) error {
	return &run.Refusal{Code: run.CodeNotFound, Message: fmt.Sprintf("there is no %s %q", what, id)}
}

// own refuses the name of a dataset or stream that is not at this desk.
func (d Desk) own(kind run.Kind, name string) error {
	s := d.reader.Setup()
	switch dataset := s.DatasetOf(kind, name); {
	case dataset != nil && d.has(dataset.Provider()):
		return nil
	case d.provider == "":
		return s.Unknown(kind.Noun(), name)
	}
	return notFound(kind.Noun(), name) // A hint could name another's.
}

// SourceNames, like DatasetNames and StreamNames, is sorted and not to be changed.
func (d Desk) SourceNames() []string  { return d.reader.Setup().Sources(d.provider) }
func (d Desk) DatasetNames() []string { return d.reader.Setup().Datasets(d.provider) }
func (d Desk) StreamNames() []string  { return d.reader.Setup().Streams(d.provider) }

// SourceSetup returns how a source is set up, or nil if there is none.
func (d Desk) SourceSetup(name string) *setup.Source {
	if source := d.reader.Setup().Source(name); source != nil && d.has(source.ProviderID) {
		return source
	}
	return nil
}

// DatasetSetup is SourceSetup for a dataset.
func (d Desk) DatasetSetup(name string) *setup.Dataset {
	if dataset := d.reader.Setup().Dataset(name); dataset != nil && d.has(dataset.Provider()) {
		return dataset
	}
	return nil
}

// StreamSetup is SourceSetup for a stream.
func (d Desk) StreamSetup(name string) *setup.Stream {
	if stream := d.reader.Setup().Stream(name); stream != nil && d.has(stream.Of.Provider()) {
		return stream
	}
	return nil
}

// Survey returns how the named datasets and streams stand, or all.
func (d Desk) Survey(ctx context.Context, names ...string) (standing.Survey, error) {
	return d.reader.Survey(ctx, standing.Filter{Provider: d.provider, Names: names})
}

// Datasets returns how the named datasets stand.
func (d Desk) Datasets(ctx context.Context, names ...string) ([]run.Dataset, error) {
	if err := d.ownAll(run.Extract, names); err != nil {
		return nil, err
	}
	return d.reader.Datasets(ctx, names...)
}

// Streams returns how the named streams stand.
func (d Desk) Streams(ctx context.Context, names ...string) ([]run.Stream, error) {
	if err := d.ownAll(run.Load, names); err != nil {
		return nil, err
	}
	return d.reader.Streams(ctx, names...)
}

func (d Desk) ownAll(kind run.Kind, names []string) error {
	for _, name := range names {
		if err := d.own(kind, name); err != nil {
			return err
		}
	}
	return nil
}

// Records lists a stream's records after an ID, and reports whether there are more.
func (d Desk) Records(ctx context.Context, stream string, status run.RecordStatus, after string, limit int) ([]run.Record, bool, error) {
	if err := d.own(run.Load, stream); err != nil {
		return nil, false, err
	}
	return d.reader.Records(ctx, stream, status, after, limit)
}

// Explain returns one record's way from source to answer.
func (d Desk) Explain(ctx context.Context, stream, id string) (run.Record, error) {
	if err := d.own(run.Load, stream); err != nil {
		return run.Record{}, err
	}
	return d.reader.Explain(ctx, stream, id)
}

// Find looks for an ID in the streams after the one named.
func (d Desk) Find(ctx context.Context, id, after string, limit int) (found []standing.Trace, next string, err error) {
	return d.reader.Find(ctx, d.provider, id, after, limit)
}

// Plan reads a stream's source and says what a run would send.
func (d Desk) Plan(ctx context.Context, stream string, options run.ExtractOptions) (run.Plan, error) {
	if err := d.own(run.Load, stream); err != nil {
		return run.Plan{}, err
	}
	return d.reader.Plan(ctx, stream, options)
}

// TestSource tries each dataset of a source.
func (d Desk) TestSource(ctx context.Context, source string) ([]run.DatasetTest, error) {
	if d.provider != "" && d.SourceSetup(source) == nil {
		return nil, notFound("source", source)
	}
	return d.reader.TestSource(ctx, source)
}

// Faults yields the failures that stand, or those met in a period.
func (d Desk) Faults(ctx context.Context, names []string, period control.Period, yield func(run.Fault) error) error {
	return d.reader.Faults(ctx, standing.Filter{Provider: d.provider, Names: names}, period, yield)
}
