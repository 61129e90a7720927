package alerts

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/waybill/waybill/internal/config"
)

var broken = Event{
	ID: "0b0c6e0e-5d0a-4c55-9d0e-3f6f1f0c7a11", Type: StreamCircuitBroken, CreatedAt: time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC),
	Data: Data{
		Summary: "Stream users-to-crm stopped", ProviderID: "acme", StreamID: "users-to-crm", ErrorCode: "server_error",
		Cause: "500: é<&>😀", Action: "Run waybill reset users-to-crm", DedupKey: "stream/users-to-crm",
	},
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// receive returns the request that an alert sends.
func receive(t *testing.T, sender *Sender, alert config.Alert, event Event) (http.Header, []byte) {
	t.Helper()
	headers, bodies := make(chan http.Header, 1), make(chan []byte, 1)
	alert.URL = config.Secret(serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		headers <- r.Header
		bodies <- body
		w.WriteHeader(http.StatusAccepted)
	}))
	if attempt := sender.Send(t.Context(), &alert, event); !attempt.OK() {
		t.Fatalf("%+v", attempt)
	}
	return <-headers, <-bodies
}

func TestStandardSignatureAndKeys(t *testing.T) {
	const secret = "whsec_c2lnbmluZy1zZWNyZXQtZm9yLXRlc3Rz"
	header, body := receive(t, NewSender(nil, time.Now), config.Alert{Signature: "standard", Secrets: []config.Secret{secret}}, broken)
	verifier, _ := standardwebhooks.NewWebhook(secret)
	if err := verifier.Verify(body, header); err != nil {
		t.Error(err)
	}
	for _, name := range []string{"Idempotency-Key", "X-Prequel-Idempotency-Key", "Webhook-Id"} {
		if got := header.Get(name); got != broken.ID {
			t.Errorf("%s is %q", name, got)
		}
	}
}

func TestPrequelSignature(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	if err != nil {
		t.Fatal(err)
	}
	header, body := receive(t, NewSender(func() (*rsa.PrivateKey, error) { return key, nil }, time.Now), config.Alert{Signature: "prequel"}, broken)
	signature, _ := hex.DecodeString(header.Get("X-Prequel-Webhook-Signature"))
	sum := sha256.Sum256([]byte(header.Get("X-Prequel-Webhook-Timestamp") + "." + string(body)))
	if err := rsa.VerifyPKCS1v15(&key.PublicKey, crypto.SHA256, sum[:], signature); err != nil {
		t.Error(err)
	}

	url := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("sent unsigned") })
	keyless := NewSender(func() (*rsa.PrivateKey, error) { return nil, errors.New("store closed") }, time.Now)
	if attempt := keyless.Send(t.Context(), &config.Alert{URL: config.Secret(url), Signature: "prequel"}, broken); !strings.Contains(attempt.Error, "store closed") {
		t.Errorf("%+v", attempt)
	}
}

func TestExactlyOneRequest(t *testing.T) {
	for name, test := range map[string]struct {
		answer      http.HandlerFunc
		status      int
		body, error string
	}{
		"redirect": {status: 307, answer: func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/login", http.StatusTemporaryRedirect)
		}},
		"busy": {status: 503, body: "later", answer: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(503)
			_, _ = io.WriteString(w, "la\x00\xffter")
		}},
		"endless": {status: 200, body: strings.Repeat("x", maxAnswer), answer: func(w http.ResponseWriter, r *http.Request) {
			for r.Context().Err() == nil {
				_, _ = io.WriteString(w, strings.Repeat("x", 1000))
			}
		}},
		"echo":    {status: 200, body: "/hook?token=[secret]", answer: func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RequestURI) }},
		"hang up": {error: "EOF", answer: func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
		"silent":  {error: "no answer within 50ms", answer: func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }},
	} {
		t.Run(name, func(t *testing.T) {
			var requests atomic.Int32
			url := serve(t, func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				// The first request leaves a kept-alive connection for the second.
				if requests.Add(1) > 1 {
					test.answer(w, r)
				}
			})
			alert := &config.Alert{URL: config.Secret(url + "/hook?token=hunter2-hunter2"), Signature: "none"}
			sender := NewSender(nil, func() time.Time { return broken.CreatedAt })
			sender.Send(t.Context(), alert, broken)
			if name == "silent" {
				alert.Timeout = 50 * time.Millisecond
			}
			got := sender.Send(t.Context(), alert, broken)
			if got.Status != test.status || got.Body != test.body || got.OK() != (test.status == 200) || !got.At.Equal(broken.CreatedAt) ||
				!strings.Contains(got.Error, test.error) || strings.Contains(got.Error, "/hook") {
				t.Errorf("%+v", got)
			}
			if n := requests.Load(); n > 2 {
				t.Errorf("two attempts made %d requests", n)
			}
		})
	}
}
