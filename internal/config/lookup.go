package config

import (
	"fmt"
	"maps"
	"slices"
)

// CursorColumn is the column by which recent rows are found, or empty if
// there is none.
func (d *Dataset) CursorColumn() string {
	if d.Type == "fact" {
		return d.CreatedAtColumn
	}
	return d.LastModifiedColumn
}

// UsesChecksums reports whether the source is asked which rows have changed.
func (d *Dataset) UsesChecksums() bool { return d.ChangeDetection == "checksum" }

// StreamsOf returns a dataset's streams, disabled ones too, sorted by name.
// The caller must not change the slice.
func (c *Config) StreamsOf(dataset string) []*Stream {
	if c.streamsOf == nil {
		return streamsByDataset(c.Streams)[dataset]
	}
	return slices.Clip(c.streamsOf[dataset])
}

func streamsByDataset(streams map[string]*Stream) map[string][]*Stream {
	byDataset := map[string][]*Stream{}
	for _, name := range slices.Sorted(maps.Keys(streams)) {
		stream := streams[name]
		byDataset[stream.Dataset] = append(byDataset[stream.Dataset], stream)
	}
	return byDataset
}

// At gives "file:line" of a key, such as ("datasets", "users", "table"), or
// of its nearest parent that is written.
func (c *Config) At(path ...string) string {
	if c.Provider != "" {
		return fmt.Sprintf("provider %q", c.Provider)
	}
	if c.root == nil {
		return "config"
	}
	return c.root.nearest(path...).String()
}

func (n *node) nearest(path ...string) *node {
	for _, key := range path {
		if n.byKey[key] == nil {
			break
		}
		n = n.byKey[key]
	}
	return n
}
