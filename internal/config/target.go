package config

import (
	"maps"
	"slices"
	"strings"
)

// Target names the host, table or topic that a destination delivers to.
func (d *Destination) Target() string {
	if d.Type == KafkaTopic {
		return d.kafkaTarget()
	}
	if d.URL != "" {
		return Address(d.URL) + " table " + d.Table
	}
	scheme, rest, _ := strings.Cut(d.RequestTemplate.URI, "://")
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		rest = rest[:end]
	}
	return strings.ToLower(scheme + "://" + rest[strings.LastIndex(rest, "@")+1:])
}

// NamesProvider reports whether a request's URI or headers differ by provider.
func (d *Destination) NamesProvider() bool {
	parts := append(slices.Collect(maps.Values(d.RequestTemplate.Headers)), d.RequestTemplate.URI)
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(part, ".ProviderID") })
}

// SendsFiles reports whether a batch's records travel in a file behind a link.
func (d *Destination) SendsFiles() bool { return d.Type == WebhookBatch && d.Format != "json" }

// Problem places a fault that was found after loading at a key, as At does.
func (c *Config) Problem(message string, path ...string) Problem {
	at := c.root.nearest(path...)
	return Problem{at.file, at.line, c.Redact(message)}
}
