package webhook

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/waybill/waybill/destinations"
)

const signingSecret = "whsec_dGVzdC1zZWNyZXQtdGVzdC1zZWNyZXQ="

type received struct {
	*http.Request
	body string
}

// endpoint is a server that gives its answers in turn, and then repeats the last.
type endpoint struct {
	*httptest.Server
	mu   sync.Mutex
	seen []received
}

func serve(t *testing.T, answers ...http.HandlerFunc) *endpoint {
	e := &endpoint{}
	e.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		e.mu.Lock()
		answer := answers[min(len(e.seen), len(answers)-1)]
		e.seen = append(e.seen, received{r, string(body)})
		e.mu.Unlock()
		answer(w, r)
	}))
	t.Cleanup(e.Close)
	return e
}

func (e *endpoint) requests() []received {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.seen)
}

// say answers with a status, a body and pairs of header names and values.
func say(status int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(headers, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func stall(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// open signs with signingSecret and never sleeps. The URI is appended to base.
func open(t testing.TB, base string, o Options) destinations.Destination {
	t.Helper()
	o.Request.URI, o.Secrets = base+o.Request.URI, []string{signingSecret}
	if o.Sleep == nil {
		o.Sleep = func(context.Context, time.Duration) error { return nil }
	}
	d, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.Close() })
	return d
}

// batchOf numbers its records from 1.
func batchOf(single bool, data ...string) *destinations.Batch {
	batch := &destinations.Batch{
		Origin: destinations.Origin{ProviderID: "acme", StreamID: "users", LoadID: "load-1"},
		ID:     uuid.MustParse("11111111-2222-3333-4444-555555555555"), Single: single,
	}
	for i, d := range data {
		batch.Records = append(batch.Records, destinations.Record{ID: fmt.Sprint(i + 1), Version: 7, Data: []byte(d)})
	}
	return batch
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func contains(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%q does not contain %q", got, want)
	}
}
