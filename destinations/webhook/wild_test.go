package webhook

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/waybill/waybill/destinations"
)

func compressed(codings, text string) string {
	for coding := range strings.SplitSeq(strings.ToLower(codings), ", ") {
		var out bytes.Buffer
		var w io.WriteCloser
		switch coding {
		case "gzip", "x-gzip":
			w = gzip.NewWriter(&out)
		case "deflate":
			w = zlib.NewWriter(&out)
		case "br":
			w = brotli.NewWriter(&out)
		case "zstd":
			w, _ = zstd.NewWriter(&out)
		default:
			continue
		}
		_, _ = io.WriteString(w, text)
		_ = w.Close()
		text = out.String()
	}
	return text
}

func TestCompressedAnswers(t *testing.T) {
	const acks = `{"acknowledgements":[{"id":"1","status":"rejected"}]}`
	send := func(status int, coding, body string, headers map[string]string) destinations.Answer {
		e := serve(t, say(status, body, "Content-Encoding", coding))
		return open(t, e.URL, Options{Request: Template{Headers: headers}}).Send(t.Context(), batchOf(false, `{}`))
	}
	offers := map[string]string{"Accept-Encoding": "gzip, deflate, br, zstd, compress"}
	for _, coding := range []string{"gzip", "GZIP", "x-gzip", "deflate", "br", "zstd", "gzip, br", "identity", "utf-8"} {
		for _, headers := range []map[string]string{nil, offers} {
			equal(t, coding, fmt.Sprint(send(200, coding, compressed(coding, acks), headers).Acks), "&{[{1 rejected  }] }")
			equal(t, coding+" refusal", send(422, coding, compressed(coding, "no @"), headers).Message, "no @")
			equal(t, coding+" with no body", send(200, coding, "", headers).Outcome, destinations.Accepted)
		}
	}
	whole := compressed("gzip", acks)
	for name, answer := range map[string]destinations.Answer{
		"cut":      send(200, "gzip", whole[:len(whole)-12], offers),
		"not gzip": send(200, "gzip", acks, offers),
		"unknown":  send(200, "compress", "\x1f\x9d", offers),
		"too long": send(200, "gzip", compressed("gzip", `{"a":"`+strings.Repeat("x", maxAcksBody)), offers),
	} {
		if answer.Outcome != destinations.Broken || !answer.InDoubt {
			t.Errorf("%s: got %+v, want the batch left owed", name, answer)
		}
	}
}

func TestResponseAcksOfSingleRecords(t *testing.T) {
	const byList, byRest = `map(body.errors ?? [], {{id: ids[0], status: "rejected", message: .message}})`, `body.errors != nil ? {rest: "rejected"} : nil`
	const refusal = `{"errors":[{"message":"no @"}]}`
	for _, c := range []struct {
		status                 int
		body, expression, want string
	}{
		{200, refusal, byList, "accepted &{[{1 rejected  no @}] }"},
		{200, refusal, byRest, "accepted &{[{1 rejected  " + refusal + "}] }"},
		{200, `{"data":1}`, byList, "accepted <nil>"},
		{204, ``, byList, "accepted <nil>"},
		{404, refusal, byList, "accepted <nil>"}, // It is gone, as the delete asked.
		{200, `<html>`, byList, "broken <nil>"},
	} {
		d := open(t, serve(t, say(c.status, c.body)).URL, Options{Request: Template{Method: "DELETE"}, ResponseAcks: c.expression, AcksForSingles: true})
		answer := d.Send(t.Context(), batchOf(true, `{}`))
		equal(t, c.body+answer.Message, fmt.Sprint(answer.Outcome, " ", answer.Acks), c.want)
	}
}

// The server resets the connection, as one does that closes it with bytes unread.
func TestAnAnswerBeforeTheBodyIsSentCounts(t *testing.T) {
	for answer, want := range map[string]string{
		"HTTP/1.1 413 Too Large\r\nContent-Length: 3\r\n\r\nbig":    "rejected payload_too_large big",
		"HTTP/1.1 401 Unauthorized\r\nContent-Length: 3\r\n\r\nwho": "broken unauthorized who",
		"": "broken unreachable",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, answer)
			_ = conn.(*net.TCPConn).SetLinger(0)
			_ = conn.Close()
		}))
		defer server.Close()
		d, batch := open(t, server.URL, Options{}), batchOf(false, `"`+strings.Repeat("x", 4<<20)+`"`)
		for range 20 {
			got := d.Send(t.Context(), batch)
			contains(t, fmt.Sprint(got.Outcome, " ", got.Code, " ", got.Message), want)
		}
	}
}

func TestTheWaitAskedForIsReportedInFull(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	options := Options{Now: func() time.Time { return now }}
	for header, want := range map[string]time.Duration{
		"36000": 10 * time.Hour, "2.0": 2 * time.Second, "0.25": time.Second / 4, "60, 60": time.Minute, "soon": 0, "NaN": 0, "1e3": 0,
		"Thu, 01 Jan 2026 05:00:00 GMT": 5 * time.Hour, "Thu, 01 Jan 2026 05:00:00 +0100": 4 * time.Hour, "2026-01-01T03:00:00Z": 3 * time.Hour,
		fmt.Sprint(now.Unix() + 90): 90 * time.Second, strings.Repeat("9", 400): longestAsked,
	} {
		equal(t, header, open(t, serve(t, say(429, "", "Retry-After", header)).URL, options).Send(t.Context(), batchOf(true, `{}`)).RetryAfter, want)
	}
	for _, last := range []http.HandlerFunc{say(200, "", "Retry-After", "9"), say(429, ""), hangUp} {
		e := serve(t, say(429, "", "Retry-After", "9"), last)
		equal(t, "after another answer", open(t, e.URL, options).Send(t.Context(), batchOf(true, `{}`)).RetryAfter, 0)
	}
	options.OAuth2 = &OAuth2{TokenURL: serve(t, say(429, "", "Retry-After", "600")).URL}
	equal(t, "of the token endpoint", open(t, serve(t, say(200, "")).URL, options).Send(t.Context(), batchOf(true, `{}`)).RetryAfter, 10*time.Minute)
}

func TestTokenParameters(t *testing.T) {
	tokens := serve(t, say(200, `{"access_token":"t"}`, "Content-Type", "application/json"))
	grant := &OAuth2{TokenURL: tokens.URL, ClientID: "a", Scopes: []string{"s"}, Params: map[string]string{"audience": "https://api/?a=b&c", "grant_type": "account_credentials"}}
	equal(t, "outcome", open(t, serve(t, say(200, "")).URL, Options{OAuth2: grant}).Send(t.Context(), batchOf(true, `{}`)).Outcome, destinations.Accepted)
	equal(t, "form", tokens.requests()[0].body, "audience="+url.QueryEscape("https://api/?a=b&c")+"&grant_type=account_credentials&scope=s")
}
