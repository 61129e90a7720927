package providers

import (
	"slices"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/engine/setup"
)

// A scope with a product has that product's streams, and the datasets and sources
// that feed those, or that were made by API and feed nothing yet.

// HasStream is false for nil, like HasDataset and HasSource.
func (s Scope) HasStream(stream *setup.Stream) bool {
	if stream == nil || !s.sees(stream.Of.Provider()) {
		return false
	}
	product, _ := config.SplitObject(stream.Object)
	return s.Product == "" || s.Product == product
}

func (s Scope) HasDataset(d *setup.Dataset) bool {
	return d != nil && s.sees(d.Provider()) && (s.Product == "" || d.Posted() && len(d.Streams) == 0 || slices.ContainsFunc(d.Streams, s.HasStream))
}

func (s Scope) HasSource(source *setup.Source) bool {
	return source != nil && s.sees(source.ProviderID) &&
		(s.Product == "" || source.Posted() && len(source.Datasets) == 0 || slices.ContainsFunc(source.Datasets, s.HasDataset))
}

// mayRefer refuses a link's reference to what is of another product, in the words
// for one that there is not.
func (c *change) mayRefer(kind config.Kind, given body) error {
	parent, refers := parents[kind]
	id := given.text(string(parent) + "_id")
	if c.scope.Product == "" || !refers || id == "" ||
		parent == config.SourceKind && c.scope.HasSource(c.next.Source(id)) || parent == config.DatasetKind && c.scope.HasDataset(c.next.Dataset(id)) {
		return nil
	}
	return invalid(string(kind)+"."+string(parent)+"_id", "there is no %s %q", parent, id)
}
