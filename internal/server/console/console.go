// Package console is the web console: pages that say what is broken, late or
// owed, and buttons that mend it. Every page works without JavaScript.
package console

import (
	"html/template"
	"net/http"
	"net/url"

	"github.com/jonboulle/clockwork"

	"github.com/waybill/waybill/internal/server/api"
	"github.com/waybill/waybill/internal/server/desk"
)

// Root is the path under which every page lives.
const Root = "/console/"

const (
	// maxForm bounds a request's body, in bytes.
	maxForm = 64 << 10
	// pageSize is the rows of one page of a list.
	pageSize = 50
)

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// console shows what its API serves, and takes the same key.
type console struct {
	api       *api.API
	clock     clockwork.Clock
	templates map[string]*template.Template
}

// Mount adds the console to an API's routes.
func Mount(a *api.API, clock clockwork.Clock) {
	c := &console{api: a, clock: clock}
	c.templates = c.parseTemplates()
	a.Handle("GET /{$}", http.RedirectHandler(Root, http.StatusSeeOther))
	a.Handle(Root, c.guard(c.routes()))
}

func (c *console) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /console/assets/{file}", serveAsset)
	mux.HandleFunc("GET /console/sign-in", c.signInPage)
	mux.HandleFunc("POST /console/sign-in", c.signIn)
	mux.HandleFunc("POST /console/sign-out", c.signOut)

	for pattern, build := range map[string]builder{
		"{$}":                       c.overview,
		"streams/{name}":            c.stream,
		"streams/{name}/resend-all": c.confirmResend,
		"datasets":                  c.datasets,
		"datasets/{name}":           c.dataset,
		"runs/{kind}/{id}":          c.run,
		"runs":                      c.runs,
		"errors":                    c.faults,
		"records":                   c.records,
		"events":                    c.events,
		"events/{id}":               c.event,
		"deliveries":                c.deliveries,
		"deliveries/{id}":           c.delivery,
	} {
		mux.Handle("GET "+Root+pattern, c.show(build))
	}
	mux.Handle("GET "+Root+"errors.csv", c.signedIn(c.downloadFaults))
	for pattern, do := range actions {
		mux.Handle("POST "+Root+pattern, c.act(do))
	}
	mux.Handle(Root, c.show(func(*http.Request, desk.Desk) (page, error) { return page{}, notFound("there is no such page") }))
	return mux
}

// guard sets the headers of every answer, and refuses other sites' forms.
func (c *console) guard(next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	// Behind a proxy that rewrites Host, a browser that sends no Sec-Fetch-Site
	// is known only by its Origin.
	if public, err := url.Parse(c.api.Engine.Config().Server.PublicURL); err == nil && public.Host != "" {
		_ = origins.AddTrustedOrigin(public.Scheme + "://" + public.Host) // The config has checked the URL.
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		if origins.Check(r) != nil {
			c.refuse(w, r, "", http.StatusForbidden, "this request came from another site; if a proxy is in between, set server.public_url to the address in your browser")
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxForm)
		next.ServeHTTP(w, r)
	})
}
