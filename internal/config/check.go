package config

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/waybill/waybill/internal/config/secret"
	"github.com/waybill/waybill/internal/transform/names"
)

// check finds what no single value shows, and fills in the defaults that
// depend on other keys.
func (l *loader) check() {
	c := l.config
	l.checkState(c.root.get("state"), &c.State)
	l.checkServer(c.root.get("server"), &c.Server)
	checkEach(l, "sources", c.Sources, l.checkSource)
	checkEach(l, "datasets", c.Datasets, l.checkDataset)
	checkEach(l, "destinations", c.Destinations, l.checkDestination)
	checkEach(l, "streams", c.Streams, l.checkStream)
	checkEach(l, "alerts", c.Alerts, l.checkAlert)
	l.checkOrder()
	if len(c.Streams) == 0 {
		l.warn(c.root, "there are no streams, so nothing will be sent; add one under streams that joins a dataset to a destination")
	}
}

// safeName needs no escaping in a URL, a header, a file's name or a command.
var safeName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$`)

func checkEach[R any](l *loader, section string, resources map[string]*R, check func(*node, *R)) {
	for _, n := range l.config.root.get(section).entries() {
		if !safeName.MatchString(n.key) {
			l.report(n.place, "%s: %q cannot be a name; use up to 128 of A-Z, a-z, 0-9, _, - and ., starting with a letter or digit", section, clip(n.key))
		}
		check(n, resources[n.key])
	}
}

// resolve finds the resource that n names, or returns nil.
func resolve[R any](l *loader, n *node, what string, resources map[string]*R, unhinted ...string) *R {
	if !n.ok() {
		return nil
	}
	resource := resources[n.text]
	// A hint compares every name, so only the first problems get one.
	const hinted = 100
	if resource == nil && !l.broken {
		hint := ""
		if len(l.problems) < hinted {
			known := slices.DeleteFunc(slices.Sorted(maps.Keys(resources)), func(name string) bool { return slices.Contains(unhinted, name) })
			hint = names.Hint(known, n.text)
		}
		l.fail(n, "there is no %s %s%s", what, n.shown(), cmp.Or(hint, "; add it under "+what+"s"))
	}
	return resource
}

func (l *loader) checkState(n *node, s *State) {
	if n != nil && n.shape == mapping {
		l.require(n, "postgres", "a cluster needs the URLs of both postgres and clickhouse")
		l.require(n, "clickhouse", "a cluster needs the URLs of both postgres and clickhouse")
		l.checkDatabaseURL(n.get("postgres"), Postgres)
		l.checkDatabaseURL(n.get("clickhouse"), ClickHouse)
		if s.Lease < 2*time.Second || s.Lease > 5*time.Minute {
			l.fail(n.get("lease"), "must be from 2s to 5m")
		}
		return
	}
	s.Lease = 0
	if strings.Contains(s.Dir, "://") {
		l.fail(n, "must be a folder; for a cluster write {postgres: URL, clickhouse: URL}")
	}
	s.Dir = l.absolute(cmp.Or(s.Dir, ".waybill"))
}

func (l *loader) checkServer(n *node, s *Server) {
	_, port, _ := net.SplitHostPort(s.Listen)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		l.fail(n.get("listen"), "must be a host and a port, like 127.0.0.1:8470, or :8470 for every interface")
	}
	s.APIKey = Secret(strings.TrimSpace(string(s.APIKey)))
	l.checkHeaderValue(n.get("api_key"), string(s.APIKey))
	if s.PublicURL == "" {
		return
	}
	l.checkHTTPURL(n.get("public_url"))
	if strings.ContainsAny(s.PublicURL, "?#@") {
		l.fail(n.get("public_url"), "is given to receivers; remove its query and credentials")
	}
	s.PublicURL = strings.TrimRight(s.PublicURL, "/")
}

func (l *loader) checkHeaderValue(n *node, value string) {
	if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }) {
		l.fail(n, "travels in a header; remove its line breaks and control characters")
	}
}

func (l *loader) checkHTTPURL(n *node) {
	if !n.ok() {
		return
	}
	if u, err := url.Parse(n.text); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		l.fail(n, "must be a URL like https://example.com/path, with no spaces")
	}
}

func isRemote(rawURL string) bool {
	host := (&url.URL{Host: secret.Split(rawURL).Host}).Hostname()
	if address, err := netip.ParseAddr(host); err == nil {
		return !address.IsLoopback()
	}
	return !strings.HasSuffix("."+strings.ToLower(host), ".localhost")
}
