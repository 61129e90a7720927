package config

import (
	"maps"
	"slices"

	"github.com/waybill/waybill/internal/config/secret"
)

// previewBuckets names the kinds of bucket that have met only an emulator.
var previewBuckets = map[string]string{"gs": "gcs", "azblob": "azure"}

// Previews names the connectors in use that have not been run against their
// real service, as docs/connectors.md marks them.
func (c *Config) Previews() []string {
	used := map[string]bool{}
	for _, s := range c.Sources {
		used[previewBuckets[secret.Split(string(s.URL)).Scheme]] = true
		if s.Vendor.Facts().Preview {
			used[string(s.Vendor)] = true
		}
	}
	for _, d := range c.Destinations {
		used[previewBuckets[secret.Split(string(d.Artifacts)).Scheme]] = true
		if d.Type == KafkaTopic {
			used[string(d.Type)] = true
		}
	}
	delete(used, "")
	return slices.Sorted(maps.Keys(used))
}
