// Package api is Waybill's HTTP API, and the client that the commands use. A
// command that owns the state calls the same handler in its own process.
package api

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"log/slog"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/waybill/waybill/internal/server/desk"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/store/keys"
	"github.com/waybill/waybill/pipeline"
)

// Limits on request bodies, in bytes.
const (
	maxBody    = 1 << 20
	maxAckBody = 16 << 20
)

// Options are what the API serves.
type Options struct {
	Engine  *pipeline.Engine
	Control control.Store
	Keys    *keys.Ring
	// APIKey returns the key in force.
	APIKey func() string
	// Ready reports whether the node can do its work.
	Ready   func(context.Context) error
	Metrics http.Handler
	// Reload has a server read its config again. It is nil for a command.
	Reload func(context.Context) error
}

// API is an http.Handler. Other parts of the server add their routes to Mux.
type API struct {
	Options
	*http.ServeMux
	huma huma.API
}

// New builds the API.
func New(options Options) *API {
	useOurErrors()
	a := &API{Options: options, ServeMux: http.NewServeMux()}
	a.huma = humago.New(a.ServeMux, documentConfig())
	a.huma.UseMiddleware(a.authorize)
	a.routeResources()
	a.routeProviders()
	a.routeDefinitions()
	a.routeConfig()
	a.routeRuns()
	a.routeRecords()
	a.routeFaults()
	a.routeAcks()
	a.routeAlerts()
	a.routeHealth()
	completeDocument(a.huma.OpenAPI())
	return a
}

// Desk returns what a request may read and do.
func (a *API) Desk(context.Context) desk.Desk { return desk.New(a.Engine, a.Control) }

// ServeHTTP implements http.Handler.
func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if _, pattern := a.Handler(r); pattern == "" {
		a.noRoute(w, r)
		return
	}
	// Every body is JSON, whatever `curl -d` calls it.
	if strings.HasPrefix(r.URL.Path, "/import/") || r.URL.Path == "/plan" {
		r.Header.Set("Content-Type", "application/json")
	}
	a.ServeMux.ServeHTTP(w, r)
}

func (a *API) noRoute(w http.ResponseWriter, r *http.Request) {
	if !a.HasKey(r.Header.Get) {
		errNoKey.write(w)
		return
	}
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		other := *r
		other.Method = method
		if _, pattern := a.Handler(&other); pattern != "" {
			w.Header().Add("Allow", method)
		}
	}
	if allowed := w.Header().Values("Allow"); len(allowed) > 0 {
		newError(http.StatusMethodNotAllowed, "", "this route takes "+strings.Join(allowed, " and ")).write(w)
		return
	}
	newError(http.StatusNotFound, "", "there is no such route; /openapi.json lists them").write(w)
}

var errNoKey = newError(http.StatusUnauthorized, "", "give the API key in the header X-API-KEY, or as Authorization: Bearer KEY")

// HasKey reports whether a request's headers hold the API key.
func (a *API) HasKey(header func(string) string) bool {
	return a.IsKey(header("X-API-KEY")) || a.IsKey(bearer(header("Authorization")))
}

// IsKey compares hashes, so that its time tells neither the key nor its length.
func (a *API) IsKey(given string) bool {
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(a.APIKey()))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && given != ""
}

func bearer(authorization string) string {
	if scheme, token, _ := strings.Cut(authorization, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// authorize runs before any body is read. A route needs the key unless it
// states a security of its own.
func (a *API) authorize(ctx huma.Context, next func(huma.Context)) {
	var refusal *Error
	switch security := ctx.Operation().Security; {
	case security == nil && !a.HasKey(ctx.Header):
		refusal = errNoKey
	case len(security) > 0:
		ctx, refusal = a.authorizeAck(ctx)
	}
	if refusal == nil {
		next(ctx)
		return
	}
	_, w := humago.Unwrap(ctx)
	refusal.write(w)
}

// route registers an operation whose errors get our statuses and lose any secret.
func route[In, Out any](a *API, op huma.Operation, handle func(context.Context, *In) (*Out, error)) {
	if op.MaxBodyBytes == 0 {
		op.MaxBodyBytes = maxBody
	}
	// A misspelt filter would otherwise give the whole list.
	switch any(new(In)).(type) {
	case interface{ page() (control.Page, error) }, interface{ filters() }:
		op.RejectUnknownQueryParameters = true
	}
	huma.Register(a.huma, op, func(ctx context.Context, in *In) (*Out, error) {
		out, err := handle(ctx, in)
		if err == nil {
			return out, nil
		}
		failure := asError(err)
		failure.Message = a.Engine.Config().Redact(failure.Message)
		if failure.status == http.StatusInternalServerError && ctx.Err() == nil {
			slog.Error("an API request failed", "operation", op.OperationID, "error", failure.Message)
		}
		return nil, failure
	})
}

// op describes a route that is written like "GET /events".
func op(pattern, id, summary string) huma.Operation {
	method, path, _ := strings.Cut(pattern, " ")
	return huma.Operation{Method: method, Path: path, OperationID: id, Summary: summary}
}

func accepted(op huma.Operation) huma.Operation {
	op.DefaultStatus = http.StatusAccepted
	return op
}

func public(op huma.Operation) huma.Operation {
	op.Security = []map[string][]string{}
	return op
}
