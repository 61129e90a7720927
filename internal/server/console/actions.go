package console

import (
	"context"
	"errors"
	"net/http"
	"regexp"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/server/desk"
)

// An action does what a button says, and returns the page to show next.
type action func(context.Context, desk.Desk, *http.Request) (next string, err error)

var actions = map[string]action{
	"streams/{name}/load":            load(run.LoadOptions{}),
	"streams/{name}/resend-rejected": load(run.LoadOptions{Resend: run.ResendRejected}),
	"streams/{name}/resend-all":      load(run.LoadOptions{Resend: run.ResendAll}),
	"streams/{name}/allow-deletes":   load(run.LoadOptions{AllowDeletes: true}),
	"streams/{name}/resend-record":   resendRecord,
	"streams/{name}/pause":           change(run.StreamChange{IsPaused: new(true)}, "paused"),
	"streams/{name}/resume":          change(run.StreamChange{IsPaused: new(false)}, "resumed"),
	"streams/{name}/reset":           change(run.StreamChange{IsCircuitBroken: new(false)}, "reset"),
	"datasets/{name}/run":            extract(run.ExtractOptions{}),
	"datasets/{name}/run-full":       extract(run.ExtractOptions{Full: true}),
	"datasets/{name}/allow-deletes":  extract(run.ExtractOptions{Full: true, AllowDeletes: true}),
	"runs/{kind}/{id}/cancel":        cancel,
	"deliveries/{id}/replay":         replay,
	"deliveries/{id}/dismiss":        dismiss,
}

// act does an action once, however often its button is pressed: the page that
// has the button and the button's address are the action's identity.
func (c *console) act(do action) http.Handler {
	return c.signedIn(func(w http.ResponseWriter, r *http.Request, v visitor) {
		once := func(ctx context.Context) (string, error) { return do(ctx, v.desk, r) }
		var next string
		var err error
		if page := r.PostFormValue("page_id"); page == "" {
			next, err = once(r.Context())
		} else {
			next, err = v.desk.Once(r.Context(), v.sum("action", page, r.URL.RequestURI()), once)
		}
		if err != nil {
			c.fail(w, r, v.token, err)
			return
		}
		http.Redirect(w, r, next, http.StatusSeeOther)
	})
}

// Notices say what an action did, in words that stay true. A URL carries only
// the key, so that a link cannot put words in the console's mouth.
var (
	notices = map[string]string{
		"paused":    "The stream was paused. What changes meanwhile stays owed.",
		"resumed":   "The stream was resumed.",
		"reset":     "The breaker was reset.",
		"replayed":  "The delivery was replayed.",
		"dismissed": "The delivery was dismissed.",
	}
	// runNotices go on with how the run stands now.
	runNotices = map[string]struct {
		kind  run.Kind
		title string
	}{
		"extract": {run.Extract, "The extract"},
		"load":    {run.Load, "The load"},
		"resend":  {run.Load, "The load to send the record again"},
	}
	standings = map[run.Status]string{
		run.Queued: "is queued", run.Running: "is running", run.Succeeded: "has succeeded", run.Partial: "has ended with failures",
		run.Failed: "has failed", run.Cancelled: "was cancelled", run.Interrupted: "was interrupted",
	}
)

func notice(r *http.Request, d desk.Desk) string {
	done := r.FormValue("done")
	if n, ok := runNotices[done]; ok {
		if queued, err := d.Run(r.Context(), run.Ref{Kind: n.kind, ID: r.FormValue("run")}, 0); err == nil {
			return n.title + " " + standings[queued.Status] + "."
		}
	}
	return notices[done]
}

func extract(options run.ExtractOptions) action {
	return func(ctx context.Context, d desk.Desk, r *http.Request) (string, error) {
		queued, err := d.Extract(ctx, []string{r.PathValue("name")}, options)
		if err != nil {
			return "", err
		}
		return link(datasetLink(queued[0].DatasetID), "done", "extract", "run", queued[0].ID), nil
	}
}

func load(options run.LoadOptions) action {
	return func(ctx context.Context, d desk.Desk, r *http.Request) (string, error) {
		queued, err := d.Load(ctx, r.PathValue("name"), options)
		return link(streamLink(queued.StreamID), "done", "load", "run", queued.ID), err
	}
}

// resendRecord takes the ID from the URL, since a form field would have its
// line breaks changed.
func resendRecord(ctx context.Context, d desk.Desk, r *http.Request) (string, error) {
	stream, id := r.PathValue("name"), r.URL.Query().Get("id")
	queued, err := d.Load(ctx, stream, run.LoadOptions{RecordIDs: []string{id}})
	return link(Root+"records", "stream", stream, "id", id, "done", "resend", "run", queued.ID), err
}

func change(change run.StreamChange, notice string) action {
	return func(ctx context.Context, d desk.Desk, r *http.Request) (string, error) {
		stream := r.PathValue("name")
		return link(streamLink(stream), "done", notice), d.ChangeStream(ctx, stream, change)
	}
}

// cancel leads to the run's page, which says how it stands, also if it had ended.
func cancel(ctx context.Context, d desk.Desk, r *http.Request) (string, error) {
	ref := runRef(r)
	_, err := d.Cancel(ctx, ref)
	if refusal, ok := errors.AsType[*run.Refusal](err); ok && refusal.Code == run.CodeAlreadyEnded {
		err = nil
	}
	return link(runLink(ref.Kind, ref.ID), "done", "cancel"), err
}

func replay(ctx context.Context, d desk.Desk, r *http.Request) (string, error) {
	replayed, err := d.Replay(ctx, r.PathValue("id"))
	return link(Root+"deliveries/"+replayed.ID, "done", "replayed"), err
}

func dismiss(ctx context.Context, d desk.Desk, r *http.Request) (string, error) {
	dismissed, err := d.Dismiss(ctx, r.PathValue("id"))
	return link(Root+"deliveries/"+dismissed.ID, "done", "dismissed"), err
}

// buttons are what the console has for the commands that messages name.
var buttons = []struct {
	command *regexp.Regexp
	words   string
}{
	{regexp.MustCompile("run `waybill reset \\S+`"), "press Reset breaker"},
	{regexp.MustCompile("run `waybill resume \\S+`"), "press Resume on its page"},
	{regexp.MustCompile("run `waybill run \\S+`"), "run the dataset from its page"},
	{regexp.MustCompile("run `waybill load \\S+`"), "press Load now"},
	{regexp.MustCompile("run `waybill (load|extract) \\S+ --allow-deletes`"), "press Allow the deletes"},
	{regexp.MustCompile("run `waybill load \\S+ --resend all`"), "choose Resend, Every record"},
	{regexp.MustCompile("`waybill load \\S+ --resend rejected`"), "Resend, Rejected records"},
	{regexp.MustCompile("`waybill errors \\S+`"), "The errors page"},
}

// withButtons has a message name the button, where there is one for its command.
func withButtons(message string) string {
	for _, button := range buttons {
		message = button.command.ReplaceAllLiteralString(message, button.words)
	}
	return message
}
