package webhook

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/waybill/waybill/destinations"
)

type codes = map[int]destinations.Code

var table = map[destinations.Outcome]codes{
	destinations.Accepted: {200: "", 201: "", 202: "", 204: ""},
	destinations.Rejected: {400: "bad_request", 412: "precondition_failed", 413: "payload_too_large", 422: "unprocessable"},
	destinations.Broken: {
		301: "redirected", 302: "redirected", 304: "redirected", 307: "redirected", 308: "redirected",
		401: "unauthorized", 407: "unauthorized", 403: "forbidden", 404: "not_found", 410: "not_found", 405: "method_not_allowed",
		500: "server_error", 501: "server_error", 502: "server_error", 503: "server_error", 504: "server_error",
	},
	destinations.Throttled: {429: "rate_limited"},
	destinations.Declined:  {402: "client_error", 408: "client_error", 409: "client_error", 415: "client_error"},
}

func TestClassify(t *testing.T) {
	check := func(method string, status int, timedOut bool, outcome destinations.Outcome, code destinations.Code) {
		t.Helper()
		if o, c := classify(method, status, timedOut, []int{423}, []int{424, 207}); o != outcome || c != code {
			t.Errorf("%s %d: got %v %s, want %v %s", method, status, o, c, outcome, code)
		}
	}
	for outcome, row := range table {
		for status, code := range row {
			check("POST", status, false, outcome, code)
		}
	}
	check("POST", 0, false, destinations.Broken, "unreachable")
	check("POST", 0, true, destinations.Broken, "timeout")
	check("DELETE", 404, false, destinations.Accepted, "")
	check("DELETE", 410, false, destinations.Accepted, "")
	check("POST", 423, false, destinations.Accepted, "")
	check("POST", 424, false, destinations.Rejected, "client_error")
	check("POST", 207, false, destinations.Rejected, "client_error")
}

func TestEveryStatusTakesOneRequestInBothModes(t *testing.T) {
	for outcome, row := range table {
		for status, code := range row {
			for _, single := range []bool{true, false} {
				e := serve(t, say(status, "", "Location", map[bool]string{true: "/login", false: "%zz"}[single]), say(200, "log in"))
				got := open(t, e.URL, Options{}).Send(t.Context(), batchOf(single, `{}`))
				want := destinations.Answer{Outcome: outcome, Code: code, Status: status, InDoubt: status >= 500}
				if outcome != destinations.Accepted {
					want.Message = http.StatusText(status)
				}
				equal(t, "answer", got, want)
				equal(t, "requests", len(e.requests()), 1)
			}
		}
	}
}

func TestRetryAfter(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		status       int
		header, want string
	}{
		{429, "3600", "hold 30s sleep 30s "},
		{429, "99999999999999999999999", "hold 30s sleep 30s "},
		{429, now.Add(7 * time.Second).Format(http.TimeFormat), "hold 7s sleep 7s "},
		{429, now.Add(-time.Hour).Format(http.TimeFormat), "hold 0s "},
		{503, "2", "hold 2s sleep 2s "},
		{504, "1", "hold 1s sleep 1s "},
		{429, "soon", ""},
		{429, "99999999x", ""},
		{429, "-1", ""},
		{429, "1.5", "hold 1.5s sleep 1.5s "},
		{500, "1", ""},
	} {
		for _, single := range []bool{true, false} {
			e := serve(t, say(c.status, "", "Retry-After", c.header), say(200, ""))
			steps := ""
			batch := batchOf(single, `{}`)
			batch.Hold = func(d time.Duration) { steps += fmt.Sprint("hold ", d, " ") }
			answer := open(t, e.URL, Options{
				Now:   func() time.Time { return now },
				Sleep: func(_ context.Context, d time.Duration) error { steps += fmt.Sprint("sleep ", d, " "); return nil },
			}).Send(t.Context(), batch)
			equal(t, c.header, steps, c.want)
			equal(t, c.header+" accepted", answer.Outcome == destinations.Accepted, c.want != "")
		}
	}
}

func TestThreeAttemptsAreSignedAfreshAndTheLastAnswerKept(t *testing.T) {
	for _, single := range []bool{true, false} {
		busy := func(body string) http.HandlerFunc { return say(503, body, "Retry-After", "1") }
		e := serve(t, busy("first"), busy("second"), busy("third"))
		now := time.Now()
		d := open(t, e.URL, Options{Now: func() time.Time { now = now.Add(time.Second); return now }})
		batch := batchOf(single, `{"name":"é<&>🚚"}`)
		for range 2 {
			equal(t, "answer", d.Send(t.Context(), batch), destinations.Answer{Code: "server_error", Status: 503, Message: "third", InDoubt: true, RetryAfter: time.Second})
		}
		verifier, _ := standardwebhooks.NewWebhook(signingSecret)
		timestamps, connections := map[string]bool{}, map[string]bool{}
		for _, r := range e.requests() {
			equal(t, "verified", verifier.Verify([]byte(r.body), r.Header), nil)
			contains(t, r.body, "é<&>🚚")
			for _, name := range []string{"Idempotency-Key", "X-Prequel-Idempotency-Key", "Webhook-Id"} {
				equal(t, name, strings.Join(r.Header[name], ","), batch.ID.String())
			}
			timestamps[r.Header.Get("Webhook-Timestamp")], connections[r.RemoteAddr] = true, true
		}
		equal(t, "timestamps", len(timestamps), 6)
		equal(t, "connections", len(connections), 1)
	}
}

func TestDoubt(t *testing.T) {
	for name, c := range map[string]struct {
		answers []http.HandlerFunc
		code    destinations.Code
		inDoubt bool
	}{
		"503, then 400": {[]http.HandlerFunc{say(503, "", "Retry-After", "1"), say(400, "")}, "bad_request", true},
		"429, then 400": {[]http.HandlerFunc{say(429, "", "Retry-After", "1"), say(400, "")}, "bad_request", false},
		"429 for good":  {[]http.HandlerFunc{say(429, "", "Retry-After", "1")}, "rate_limited", false},
		"429, then cut": {[]http.HandlerFunc{say(429, "", "Retry-After", "1"), hangUp, say(200, "")}, "unreachable", true},
		"no answer":     {[]http.HandlerFunc{stall}, "timeout", true},
	} {
		for _, single := range []bool{true, false} {
			o := Options{}
			if c.code == "timeout" {
				o.Timeout = 300 * time.Millisecond
			}
			answer := open(t, serve(t, c.answers...).URL, o).Send(t.Context(), batchOf(single, `{}`))
			equal(t, name, fmt.Sprint(answer.Code, answer.InDoubt), fmt.Sprint(c.code, c.inDoubt))
		}
	}
}

func TestNoConnectionLeavesNoDoubtAndNoSecret(t *testing.T) {
	untrusted := httptest.NewTLSServer(say(200, ""))
	defer untrusted.Close()
	closed := serve(t, say(200, ""))
	closed.Close()
	for _, base := range []string{closed.URL, untrusted.URL} {
		base = strings.Replace(base, "//", "//user:s3cret@", 1)
		answer := open(t, base+"/s3cret?key=s3cret", Options{}).Send(t.Context(), batchOf(true, `{}`))
		if answer.Code != destinations.Unreachable || answer.InDoubt || strings.Contains(answer.Message, "s3cret") {
			t.Errorf("%+v", answer)
		}
		contains(t, answer.Message, "127.0.0.1")
	}
}

func TestMessageIsMaskedAndCapped(t *testing.T) {
	e := serve(t, say(404, "Cannot POST /hooks/T0K?key=query-secret with header-secret or query-secret\x00\xff"+strings.Repeat("é", 1<<16)))
	message := open(t, e.URL+"/hooks/T0K?key=query-secret", Options{
		Request: Template{Headers: map[string]string{"authorization": "Bearer header-secret"}},
	}).Send(t.Context(), batchOf(true, `{}`)).Message
	contains(t, message, "Cannot POST /hooks/[secret]?[secret] with [secret] or [secret]??é")
	equal(t, "length", len(message), maxMessage)
}

func TestAnAnswerThatQuotesTheAckTokenIsMasked(t *testing.T) {
	batch := batchOf(false, `{}`)
	batch.AckURL, batch.AckToken = "http://127.0.0.1/acks", "the-batchs-token"
	e := serve(t, say(500, `cannot parse "token":"the-batchs-token"`))
	equal(t, "message", open(t, e.URL, Options{}).Send(t.Context(), batch).Message, `cannot parse "token":"[secret]"`)
}

func TestEndedContextStopsAWaitAndARequest(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	e := serve(t, say(429, "", "Retry-After", "30"))
	batch := batchOf(true, `{}`)
	batch.Hold = func(time.Duration) { cancel() }
	equal(t, "outcome", open(t, e.URL, Options{Sleep: sleep}).Send(ctx, batch).Outcome, destinations.Throttled)
	equal(t, "requests", len(e.requests()), 1)

	ctx, cancel = context.WithCancel(t.Context())
	e = serve(t, func(w http.ResponseWriter, r *http.Request) { cancel(); stall(w, r) })
	if answer := open(t, e.URL, Options{}).Send(ctx, batchOf(false, `{}`)); answer.Outcome != destinations.Broken || !answer.InDoubt {
		t.Errorf("%+v", answer)
	}
}

func TestOAuth2(t *testing.T) {
	token := func(value string) http.HandlerFunc {
		return say(200, `{"access_token":"`+value+`","token_type":"bearer","expires_in":3600}`, "Content-Type", "application/json")
	}
	busy := say(429, "", "Retry-After", "1")
	issuer := serve(t, token("a"), token("b"), token("c"), say(400, `{"error":"invalid_client","error_description":"s3cret"}`, "Content-Type", "application/json"))
	e := serve(t, say(200, ""), busy, busy, say(401, ""), say(200, ""), say(401, ""))
	d := open(t, e.URL, Options{OAuth2: &OAuth2{TokenURL: issuer.URL, ClientID: "id", ClientSecret: "s3cret", Scopes: []string{"write"}}})
	var answer destinations.Answer
	for _, want := range []destinations.Code{"", "", "unauthorized", "unauthorized"} {
		answer = d.Send(t.Context(), batchOf(true, `{}`))
		equal(t, "code", answer.Code, want)
	}
	equal(t, "message", answer.Message, `the OAuth2 token endpoint answered 400 "invalid_client"; check token_url, client_id, client_secret, scopes and audience`)
	var tokens strings.Builder
	for _, r := range e.requests() {
		tokens.WriteString(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	}
	equal(t, "tokens", tokens.String(), "aaaabbcc")
	equal(t, "grant", issuer.requests()[0].body, "grant_type=client_credentials&scope=write")
}

func TestAURLsUserLogsInOnEveryAttempt(t *testing.T) {
	for template, want := range map[string]string{"": "Basic dXNlcjpwdw==", "Bearer mine": "Bearer mine"} {
		e, headers := serve(t, say(429, "", "Retry-After", "0"), say(200, "")), map[string]string{}
		if template != "" {
			headers["Authorization"] = template
		}
		answer := open(t, strings.Replace(e.URL, "//", "//user:pw@", 1), Options{Request: Template{Headers: headers}}).Send(t.Context(), batchOf(true, `{}`))
		equal(t, "outcome and attempts", fmt.Sprint(answer.Outcome, len(e.requests())), fmt.Sprint(destinations.Accepted, 2))
		for _, r := range e.requests() {
			equal(t, "login", r.Header.Get("Authorization"), want)
		}
	}
}
