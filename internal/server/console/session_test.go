package console

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/waybill/waybill/internal/testkit/rig"
)

func TestStrangersSeeAndChangeNothing(t *testing.T) {
	s := start(t, rig.Simple{}.YAML(), rig.Options{})
	for _, path := range []string{"", "streams/out", "streams/out/resend-all", "datasets", "datasets/users", "runs/load/1", "records?id=1", "events", "events/1", "deliveries", "deliveries/1", "nowhere"} {
		if got := s.do(Root+path, nil); got.status != http.StatusSeeOther || !strings.HasPrefix(got.header.Get("Location"), "/console/sign-in") {
			t.Errorf("GET %s: %d to %q", path, got.status, got.header.Get("Location"))
		}
	}
	for _, key := range []string{"", " ", "wrong", rig.APIKey + "x"} {
		if got := s.do("/console/sign-in", url.Values{"key": {key}}); got.status != http.StatusForbidden || got.header.Get("Set-Cookie") != "" {
			t.Errorf("the key %q: %d, cookie %q", key, got.status, got.header.Get("Set-Cookie"))
		}
	}
	if s.do("/console/streams/out/pause", url.Values{}); s.Stream("out").IsPaused {
		t.Error("a stranger paused the stream")
	}
}

func TestTheAPIKeepsItsOwnRules(t *testing.T) {
	s := start(t, rig.Simple{}.YAML(), rig.Options{})
	if got := s.do("/", nil).header.Get("Location"); got != Root {
		t.Errorf("/ leads to %q", got)
	}
	if got := s.do("/nowhere", nil, "X-API-KEY", rig.APIKey); got.status != http.StatusNotFound || !strings.Contains(got.body, `"error_code":"not_found"`) {
		t.Errorf("an unknown API path: %d %s", got.status, got.body)
	}
	cookie := s.signIn()
	if got := s.do("/import/streams", nil, "Cookie", cookie.Name+"="+cookie.Value); got.status != http.StatusUnauthorized {
		t.Errorf("a session opened the API: %d", got.status)
	}
}

func TestCookie(t *testing.T) {
	s := start(t, rig.Simple{}.YAML(), rig.Options{})
	if c := s.signIn(); !c.HttpOnly || c.SameSite != http.SameSiteLaxMode || c.Secure || c.Path != Root || c.MaxAge != 12*3600 || strings.Contains(c.Value, rig.APIKey) {
		t.Errorf("over http: %+v", c)
	}
	for _, headers := range [][]string{{"X-Forwarded-Proto", "https"}, {"Origin", "https://waybill.example.com", "Sec-Fetch-Site", "same-origin"}} {
		s := start(t, rig.Simple{}.YAML(), rig.Options{})
		if !s.signIn(headers...).Secure {
			t.Errorf("not Secure with %q", headers)
		}
	}
}

func TestSessionEnds(t *testing.T) {
	for name, end := range map[string]func(*site){
		"by time":        func(s *site) { s.Clock.Advance(time.Second) },
		"by signing out": func(s *site) { s.press("/console/sign-out") },
		"by a new key":   func(s *site) { s.API.APIKey = func() string { return "another" } },
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, rig.Simple{}.YAML(), rig.Options{})
			s.signIn()
			s.Clock.Advance(sessionLife - time.Second)
			s.shows(Root, "Overview")
			if end(s); s.do(Root, nil).status != http.StatusSeeOther {
				t.Error("the session goes on")
			}
		})
	}
}

func TestSessionIsGoodForItsOwnStateAlone(t *testing.T) {
	s := start(t, rig.Simple{}.YAML(), rig.Options{})
	cookie := s.signIn()
	s.Restart() // Like another node, it shares nothing but the stores.
	Mount(s.API, s.Clock)
	s.press("/console/streams/out/pause")

	s.client.Jar = nil
	if got := s.do(Root, nil, "Cookie", cookie.Name+"=9"+cookie.Value); got.status != http.StatusSeeOther {
		t.Errorf("a session with a later expiry: %d", got.status)
	}
	other := start(t, rig.Simple{}.YAML(), rig.Options{})
	name := other.signIn().Name
	other.client.Jar = nil
	if got := other.do(Root, nil, "Cookie", name+"="+cookie.Value); got.status != http.StatusSeeOther || name == cookie.Name {
		t.Errorf("another installation: %d, with cookie %s", got.status, name)
	}
}

func TestFormsMustBeOurOwn(t *testing.T) {
	s := start(t, rig.Simple{More: "server: {public_url: 'https://waybill.example.com'}\n"}.YAML(), rig.Options{})
	s.signIn()
	stale := s.token
	s.signIn()
	s.token = tokenField.FindStringSubmatch(s.do(Root, nil).body)[1]
	const pause = "/console/streams/out/pause"
	for name, got := range map[string]reply{
		"no token":                 s.do(pause, url.Values{}),
		"another session's token":  s.do(pause, url.Values{"token": {stale}}),
		"another site":             s.do(pause, url.Values{"token": {s.token}}, "Sec-Fetch-Site", "cross-site"),
		"another origin":           s.do(pause, url.Values{"token": {s.token}}, "Origin", "https://other.example.com"),
		"a sign-in from elsewhere": s.do("/console/sign-in", url.Values{"key": {rig.APIKey}}, "Sec-Fetch-Site", "cross-site"),
		"an oversized form":        s.do(pause, url.Values{"a": {strings.Repeat("x", maxForm)}, "token": {s.token}}),
	} {
		if got.status != http.StatusForbidden {
			t.Errorf("%s: %d", name, got.status)
		}
	}
	if s.do(pause+"?token="+s.token, nil); s.Stream("out").IsPaused {
		t.Fatal("a refused request paused the stream")
	}
	if s.do(pause, url.Values{"token": {s.token}}, "Origin", "https://waybill.example.com"); !s.Stream("out").IsPaused {
		t.Error("a form from the public URL was refused")
	}
}

func TestSignInLeadsOnlyToOurPages(t *testing.T) {
	s := start(t, rig.Simple{}.YAML(), rig.Options{})
	for next, want := range map[string]string{
		"/console/records?id=a%2Fb": "/console/records?id=a%2Fb", "": Root, "https://example.com/console/": Root,
		"//example.com/console/": Root, `/console/../\example.com`: Root, "/console/%2e%2e/x": Root, "/console/\n": Root,
	} {
		if got := s.do("/console/sign-in", url.Values{"key": {" " + rig.APIKey + "\n"}, "next": {next}}).header.Get("Location"); got != want {
			t.Errorf("%q leads to %q, want %q", next, got, want)
		}
	}
}

func TestHeaders(t *testing.T) {
	s := start(t, rig.Simple{}.YAML(), rig.Options{})
	s.signIn()
	for path, status := range map[string]int{"sign-in": 200, "": 200, "streams/none": 404, "events/none": 404, "deliveries/none": 404, "runs/load/none": 404, "nowhere": 404} {
		got := s.do(Root+path, nil)
		policy := got.header.Get("Content-Security-Policy")
		if got.status != status || !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") || !strings.Contains(policy, "frame-ancestors 'none'") ||
			got.header.Get("Cache-Control") != "no-store" || got.header.Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("%s: %d %v", path, got.status, got.header)
		}
	}
}
