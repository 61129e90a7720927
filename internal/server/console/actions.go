package console

import (
	"net/http"

	"github.com/waybill/waybill/internal/run"
)

// notices say what an action did. A URL carries only the key, so that a link
// cannot put words in the console's mouth.
var notices = map[string]string{
	"extract":  "An extract is queued. Its loads follow.",
	"load":     "A load is queued.",
	"resend":   "A load is queued to send the record again.",
	"paused":   "The stream is paused. What changes meanwhile stays owed.",
	"resumed":  "The stream is resumed. Its next load sends what is owed.",
	"reset":    "The breaker is reset. The next load sends what is owed.",
	"cancel":   "The run was told to stop.",
	"replayed": "The delivery starts its schedule again.",
}

// An action does what a button says, and returns the page to show next.
type action func(*http.Request) (next string, err error)

func (c *console) act(do action) http.Handler {
	return c.signedIn(func(w http.ResponseWriter, r *http.Request, v visitor) {
		next, err := do(r)
		if err != nil {
			c.fail(w, r, v.token, err)
			return
		}
		http.Redirect(w, r, next, http.StatusSeeOther)
	})
}

func (c *console) extract(options run.ExtractOptions) action {
	return func(r *http.Request) (string, error) {
		dataset := r.PathValue("name")
		_, err := c.api.Engine.Extract(r.Context(), []string{dataset}, options)
		return link(datasetLink(dataset), "done", "extract"), err
	}
}

func (c *console) load(resend run.Resend) action {
	return func(r *http.Request) (string, error) {
		stream := r.PathValue("name")
		_, err := c.api.Engine.Load(r.Context(), stream, run.LoadOptions{Resend: resend})
		return link(streamLink(stream), "done", "load"), err
	}
}

// resendRecord takes the ID from the URL, since a form field would have its
// line breaks changed.
func (c *console) resendRecord(r *http.Request) (string, error) {
	stream, id := r.PathValue("name"), r.URL.Query().Get("id")
	_, err := c.api.Engine.Load(r.Context(), stream, run.LoadOptions{RecordIDs: []string{id}})
	return recordLink(stream, id) + "&done=resend", err
}

func (c *console) change(change run.StreamChange, notice string) action {
	return func(r *http.Request) (string, error) {
		stream := r.PathValue("name")
		return link(streamLink(stream), "done", notice), c.api.Engine.ChangeStream(r.Context(), stream, change)
	}
}

func (c *console) cancel(r *http.Request) (string, error) {
	ref := runRef(r)
	_, err := c.api.Engine.Cancel(r.Context(), ref)
	return link(runLink(ref.Kind, ref.ID), "done", "cancel"), err
}

func (c *console) replay(r *http.Request) (string, error) {
	replayed, err := c.api.Engine.Replay(r.Context(), r.PathValue("id"))
	return link(Root+"deliveries/"+replayed.ID, "done", "replayed"), err
}
