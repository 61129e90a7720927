package console

import (
	"cmp"
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/waybill/waybill/internal/testkit/rig"
)

// site is a console on a real engine, and a visitor with cookies but no browser.
type site struct {
	*rig.Rig
	t      testing.TB
	client *http.Client
	token  string
}

func start(t testing.TB, yaml string, options rig.Options) *site {
	t.Helper()
	options.FakeClock = true
	r := rig.Start(t, yaml, options)
	Mount(r.API, r.Clock)
	jar, _ := cookiejar.New(nil)
	return &site{Rig: r, t: t, client: &http.Client{Jar: jar, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}}
}

type reply struct {
	status int
	header http.Header
	body   string
}

// do posts a form, or gets the page if there is none. Headers come in pairs.
func (s *site) do(path string, form url.Values, headers ...string) reply {
	s.t.Helper()
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.URL+path, strings.NewReader(form.Encode()))
	if err != nil {
		s.t.Fatal(err)
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := s.client.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		s.t.Fatal(err)
	}
	return reply{response.StatusCode, response.Header, string(body)}
}

var (
	tokenField = regexp.MustCompile(`name="token" value="(\w+)"`)
	tag        = regexp.MustCompile(`<[^>]*>`)
)

func (s *site) signIn(headers ...string) *http.Cookie {
	s.t.Helper()
	cookie, err := http.ParseSetCookie(s.do("/console/sign-in", url.Values{"key": {rig.APIKey}}, headers...).header.Get("Set-Cookie"))
	if err != nil {
		s.t.Fatal(err)
	}
	s.token = tokenField.FindStringSubmatch(s.do("/console/events", nil, "Cookie", cookie.Name+"="+cookie.Value).body)[1]
	return cookie
}

// press posts an action, and returns where it leads.
func (s *site) press(path string) string {
	s.t.Helper()
	got := s.do(path, url.Values{"token": {s.token}})
	if got.status != http.StatusSeeOther {
		s.t.Fatalf("POST %s: %d %s", path, got.status, got.text())
	}
	return got.header.Get("Location")
}

func (r reply) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tag.ReplaceAllString(r.body, " "))), " ")
}

// shows checks that a page has some phrases in this order, and returns its text.
func (s *site) shows(path string, phrases ...string) string {
	s.t.Helper()
	got := s.do(path, nil)
	rest, found := got.text(), got.status == http.StatusOK
	for _, phrase := range phrases {
		var ok bool
		if _, rest, ok = strings.Cut(rest, phrase); !ok || !found {
			s.t.Fatalf("%s (%d) lacks %q at its place in: %s", path, got.status, phrase, cmp.Or(got.text(), got.header.Get("Location")))
		}
	}
	return got.text()
}
