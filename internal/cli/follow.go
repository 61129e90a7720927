package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/server/api"
)

// shownFailures is how many of a run's failures are printed.
const shownFailures = 5

// oneRun takes the answer about an extract or a load.
type oneRun struct {
	Extract, Load *endedRun
}

// endedRun is a run with its failures.
type endedRun struct {
	run.Run
	Errors []run.Failure `json:"errors,omitempty"`
}

func runPath(ref run.Ref, rest string) string {
	return api.Path("/import/%ss/%s", string(ref.Kind), ref.ID) + rest
}

// follow waits for runs and for those that they lead to, printing each as it
// ends. If ctx ends first it cancels them, and still waits.
func (p *program) follow(ctx context.Context, s *session, queued []run.Run) (outcome, error) {
	result := outcome{Extracts: []endedRun{}, Loads: []endedRun{}}
	var refs []run.Ref
	for _, r := range queued {
		refs = append(refs, run.Ref{Kind: r.Kind, ID: r.ID})
	}
	bars := p.startBars(ctx, s)
	defer func() { bars.stop() }()

	lasting, cancelled := context.WithoutCancel(ctx), 0
	for i := 0; i < len(refs); {
		asking := ctx
		if ctx.Err() != nil {
			// Last first, so that one which is queued does not start in another's place.
			for _, ref := range slices.Backward(refs[max(i, cancelled):]) {
				_, _ = api.Call[oneRun](lasting, s.Client, http.MethodPost, runPath(ref, "/cancel"), nil) // It may have ended.
			}
			asking, cancelled = lasting, len(refs)
		}
		got, err := api.Call[oneRun](asking, s.Client, http.MethodGet, runPath(refs[i], "?wait=30"), nil)
		if asking.Err() != nil {
			continue
		}
		if err != nil {
			return result, err
		}
		r, into := got.Load, &result.Loads
		if refs[i].Kind == run.Extract {
			r, into = got.Extract, &result.Extracts
		}
		if !r.Status.Ended() {
			continue
		}
		if r.Errored > 0 {
			r.Errors, err = api.List(lasting, s.Client, runPath(refs[i], "/errors?page_size=1000"), 0, func(page api.Failures) []run.Failure { return page.Errors })
			if err != nil {
				return result, err
			}
		}
		*into = append(*into, *r)
		if !p.json {
			bars.stop()
			printRun(lasting, p.Stdout, s, r)
			bars = p.startBars(ctx, s)
		}
		for _, next := range r.NextRuns {
			if !slices.Contains(refs, next) {
				refs = append(refs, next)
			}
		}
		i++
	}
	return result, nil
}

func printRun(ctx context.Context, w io.Writer, s *session, r *endedRun) {
	var text strings.Builder
	fmt.Fprintf(&text, "%-7s %s: %s", r.Kind, r.Subject(), r.Status)
	if r.StartedAt != nil {
		fmt.Fprintf(&text, " in %s: %s", r.EndedAt.Sub(*r.StartedAt).Round(time.Millisecond), summarize(&r.Run))
	}
	if r.Error != nil && r.Status != run.Partial {
		fmt.Fprintf(&text, "\n        %s: %s", r.Error.Code, printable(r.Error.Message))
	}
	if r.Errored > 0 && (r.Status == run.Partial || r.Error.Code == run.CodeTooManyFailures) {
		shown := r.Errors[:min(len(r.Errors), shownFailures)]
		for _, failure := range shown {
			fmt.Fprintf(&text, "\n        %s: %s", failure.Code, printable(failure.String()))
		}
		if more := r.Errored - int64(len(shown)); more > 0 {
			fmt.Fprintf(&text, "\n        and %s more, which `waybill errors %s` lists", count(more), r.Subject())
		}
	}
	if r.Kind == run.Load && r.Status == run.Failed {
		if got, _ := api.Call[api.OneStream](ctx, s.Client, http.MethodGet, api.Path("/import/streams/%s", r.StreamID), nil); got.Stream.IsCircuitBroken {
			fmt.Fprintf(&text, "\n        The circuit breaker is set, with %s owed. Mend the destination, then run `waybill reset %s`.", count(got.Stream.Owed), r.StreamID)
		}
	}
	for _, notice := range r.Notices {
		fmt.Fprintf(&text, "\n        note: %s", printable(notice))
	}
	fmt.Fprintln(w, text.String())
}

// summarize gives the counts that are not zero.
func summarize(r *run.Run) string {
	var parts []string
	add := func(n int64, word string) {
		if n > 0 {
			parts = append(parts, count(n)+" "+word)
		}
	}
	nothing := "no rows"
	if r.Kind == run.Extract {
		add(r.Processed, "read")
		add(r.Inserted, "new")
		add(r.Updated, "changed")
		add(r.Deleted, "deleted")
		add(r.Unchanged, "unchanged")
	} else {
		nothing = "nothing sent"
		add(r.Loaded, "delivered")
	}
	add(r.Errored, "failed")
	switch {
	case r.Status == run.Interrupted && len(parts) == 0:
		return "unknown"
	case r.Status == run.Interrupted:
		return "at least " + strings.Join(parts, ", ")
	case len(parts) == 0:
		return nothing
	}
	return strings.Join(parts, ", ")
}
