package config

import "strings"

// Target names the host or table that a destination delivers to.
func (d *Destination) Target() string {
	if d.URL != "" {
		return Address(d.URL) + " table " + d.Table
	}
	scheme, rest, _ := strings.Cut(d.RequestTemplate.URI, "://")
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		rest = rest[:end]
	}
	return strings.ToLower(scheme + "://" + rest[strings.LastIndex(rest, "@")+1:])
}
