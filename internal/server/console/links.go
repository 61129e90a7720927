package console

import (
	"net/http"
	"net/url"
	"strconv"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
)

// link adds pairs of name and value to a path, but for those with no value.
func link(path string, pairs ...string) string { return withQuery(path, url.Values{}, pairs) }

// relink is the address of a request with some parameters changed.
func relink(r *http.Request, pairs ...string) string {
	query := r.URL.Query()
	query.Del("done")
	query.Del("run")
	return withQuery(r.URL.EscapedPath(), query, pairs)
}

func withQuery(path string, query url.Values, pairs []string) string {
	for i := 0; i < len(pairs); i += 2 {
		if query.Del(pairs[i]); pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	if len(query) == 0 {
		return path
	}
	return path + "?" + query.Encode()
}

func providerLink(id string) string  { return Root + "providers/" + url.PathEscape(id) }
func streamLink(name string) string  { return Root + "streams/" + url.PathEscape(name) }
func datasetLink(name string) string { return Root + "datasets/" + url.PathEscape(name) }

func runLink(kind run.Kind, id string) string {
	return Root + "runs/" + url.PathEscape(string(kind)) + "/" + url.PathEscape(id)
}

// recordLink keeps the ID out of the path, where a browser would resolve "..".
func recordLink(stream, id string) string { return link(Root+"records", "stream", stream, "id", id) }

// A tab is one of the values that a parameter can have.
type tab struct {
	Label, Link string
	Current     bool
}

// tabs takes pairs of value and label. Each tab starts at its first page.
func tabs(r *http.Request, parameter, current string, pairs ...string) (all []tab) {
	for i := 0; i < len(pairs); i += 2 {
		all = append(all, tab{pairs[i+1], relink(r, parameter, pairs[i], "before", "", "after", ""), pairs[i] == current})
	}
	return all
}

// pager links to the rest of a list. An empty link leads nowhere.
type pager struct {
	Place                string
	Back, Next           string
	BackLabel, NextLabel string
}

// cut returns the page of a list that a request asks for.
func cut[T any](r *http.Request, all []T) ([]T, pager) {
	last := max(1, (len(all)+pageSize-1)/pageSize)
	n, _ := strconv.Atoi(r.FormValue("page")) // Anything else is the first page.
	n = min(max(n, 1), last)
	from, to := (n-1)*pageSize, min(n*pageSize, len(all))
	p := pager{Place: count(int64(from+1)) + "–" + count(int64(to)) + " of " + count(int64(len(all))), BackLabel: "Previous", NextLabel: "Next"}
	if n > 1 {
		p.Back = relink(r, "page", strconv.Itoa(n-1))
	}
	if n < last {
		p.Next = relink(r, "page", strconv.Itoa(n+1))
	}
	return all[from:to], p
}

// logPage is the page that a request asks for of a list that is newest first.
func logPage(r *http.Request, size int) control.Page {
	before, _ := strconv.ParseInt(r.FormValue("before"), 10, 64) // Anything else is the newest.
	return control.Page{Before: before, Size: size}
}

// logPager takes the Before of the next page, or 0 if there is none.
func logPager(r *http.Request, next int64) pager {
	p := pager{BackLabel: "Newest", NextLabel: "Older"}
	if r.FormValue("before") != "" {
		p.Back = relink(r, "before", "")
	}
	if next > 0 {
		p.Next = relink(r, "before", strconv.FormatInt(next, 10))
	}
	return p
}
