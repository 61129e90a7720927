package pipeline_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/waybill/waybill/internal/alerts"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/testkit/rig"
)

func failReads(table *rig.Table, cause string) {
	table.OnRow(func(context.Context, int) error { return errors.New(cause) })
}

func deliveriesOf(t *testing.T, r *rig.Rig) (all []*control.QueuedDelivery) {
	t.Helper()
	want(t, "reading deliveries", r.Control.View(t.Context(), func(tx *control.Tx) error {
		all, _ = tx.Deliveries(control.DeliveryFilter{}, control.Page{Size: 100})
		return nil
	}), nil)
	return all
}

// told returns the events that have reached the alert since the last call, sorted by type.
func told(t *testing.T, r *rig.Rig) (types []string, byType map[string]alerts.Event) {
	t.Helper()
	byType = map[string]alerts.Event{}
	for _, request := range r.Alerts.Take() {
		var event alerts.Event
		want(t, "decoding an event", json.Unmarshal(request.Body, &event), nil)
		types, byType[event.Type] = append(types, event.Type), event
	}
	slices.Sort(types)
	return types, byType
}

func TestSevenAttemptsInSevenHoursThenTheDeadLetterAndAReplay(t *testing.T) {
	const secret = "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0"
	r, users := start(t, rig.Simple{More: `alerts: {oncall: {url: "${ALERTS}", secret: ` + secret + "}}"})
	r.Alerts.Script(func(request *rig.Request) rig.Reply {
		return rig.Reply{Status: []int{0, 500, 400, 404, 302, 429, 410, 503, 500, 200}[request.N], Body: fmt.Sprint("answer ", request.N)}
	})
	failReads(users, "é<&> 🚚")
	r.Sync("users")
	for i, wait := range []time.Duration{10 * time.Second, 30 * time.Second, 2 * time.Minute, 10 * time.Minute, time.Hour, 6 * time.Hour} {
		if i%2 == 1 {
			r.Restart()
		}
		r.Advance(wait - time.Second)
		want(t, fmt.Sprint("attempts within ", wait), len(r.Alerts.Requests()), i+1)
		r.Advance(time.Second)
		want(t, fmt.Sprint("attempts after ", wait), len(r.Alerts.Requests()), i+2)
	}
	want(t, "webhook.failed", len(events(t, r, alerts.WebhookFailed)), 1)

	r.Advance(365 * 24 * time.Hour)
	want(t, "tidying", r.Engine.Tidy(t.Context()), nil)
	dead := deliveriesOf(t, r)[0]
	var answers []string
	for _, attempt := range dead.Attempts {
		answers = append(answers, fmt.Sprint(attempt.Status, " ", attempt.Body))
	}
	want(t, "a year later", fmt.Sprint(dead.Status, answers), "dead[500 answer 1 400 answer 2 404 answer 3 302 answer 4 429 answer 5 410 answer 6 503 answer 7]")

	_, err := r.Engine.Replay(t.Context(), dead.ID)
	want(t, "replaying", err, nil)
	r.Settle()
	r.Advance(10 * time.Second)
	r.Advance(time.Hour)
	want(t, "tidying", r.Engine.Tidy(t.Context()), nil)
	all := deliveriesOf(t, r)
	want(t, "deliveries, of which none is of a webhook.* event", fmt.Sprintln(len(all), all[0].Status, len(all[0].Attempts)), "1 delivered 9\n")
	want(t, "webhook.delivered", len(events(t, r, alerts.WebhookDelivered)), 1)
	r.Advance(365 * 24 * time.Hour)
	want(t, "tidying", r.Engine.Tidy(t.Context()), nil)
	want(t, "deliveries a year after the replay", len(deliveriesOf(t, r)), 0)

	verifier, err := standardwebhooks.NewWebhook(secret)
	want(t, "verifier", err, nil)
	for _, request := range r.Alerts.Requests() {
		want(t, "signature", verifier.VerifyIgnoringTimestamp(request.Body, request.Header), nil)
		want(t, "id", request.Header.Get("webhook-id"), dead.EventID)
		want(t, "body", string(request.Body), string(r.Alerts.Requests()[0].Body))
	}
}

func TestWhichEventsAreTold(t *testing.T) {
	r, users := start(t, rig.Simple{Dataset: "columns: {name: integer}", More: rig.Oncall})
	step := func(what, expected string) map[string]alerts.Event {
		t.Helper()
		r.Sync("users")
		types, byType := told(t, r)
		want(t, what, types, expected)
		return byType
	}
	users.Fill(1, 1, "1")
	step("all is well", "[]")
	want(t, "successes in the log", fmt.Sprint(len(events(t, r, "extract.succeeded")), len(events(t, r, "load.succeeded"))), "1 1")

	failReads(users, "no route to host")
	failed := step("a failure", "[extract.failed]")["extract.failed"].Data
	want(t, "data", fmt.Sprintln(failed.ProviderID, failed.DatasetID, failed.ErrorCode, failed.Cause), "app users source_error no route to host\n")
	says(t, failed.Action+string(failed.Extract), "waybill run users", `"status":"failed"`)
	want(t, "a repeat's key", step("a repeat", "[extract.failed]")["extract.failed"].Data.DedupKey, failed.DedupKey)
	users.OnRow(nil)
	want(t, "the recovery's key", step("recovery", "[dataset.recovered]")["dataset.recovered"].Data.DedupKey, failed.DedupKey)

	users.Fill(1, 1, "one")
	step("a failed row", "[extract.partial]")
	step("the same again", "[]")
	users.Fill(1, 1, "2")
	r.Receiver.Always(rig.Reply{Status: 409})
	step("a failed record", "[dataset.recovered load.partial]")
	step("the same again", "[]")

	r.Receiver.Always(rig.Reply{Status: 401})
	broken := step("the breaker", "[load.failed stream.circuit_broken]")["stream.circuit_broken"].Data
	says(t, broken.Cause+broken.Action, "401", "waybill reset out")
	step("while it is set", "[]")
	r.Receiver.Always(rig.Reply{})
	r.Reset("out")
	recovered := step("reset", "[stream.circuit_reset stream.recovered]")["stream.recovered"].Data
	want(t, "the recovery's key", recovered.DedupKey, broken.DedupKey)
	want(t, "shared with the dataset's", recovered.DedupKey == failed.DedupKey, false)
}

func TestALateResolveClosesNoLaterIncident(t *testing.T) {
	r, users := start(t, rig.Simple{More: `alerts: {pager: {vendor: pagerduty, api_key: routing-key, url: "${ALERTS}", signature: none}}`})
	users.Fill(1, 1, "a")
	r.Alerts.Script(func(request *rig.Request) rig.Reply {
		return rig.Reply{Status: []int{0, 202, 500, 202, 202}[request.N]}
	})
	failReads(users, "down")
	r.Sync("users")
	users.OnRow(nil)
	r.Sync("users")
	failReads(users, "down again")
	r.Sync("users")
	r.Advance(10 * time.Second)

	var actions []string
	for _, request := range r.Alerts.Requests() {
		var event struct {
			Action string `json:"event_action"`
		}
		want(t, "decoding an event", json.Unmarshal(request.Body, &event), nil)
		actions = append(actions, event.Action)
	}
	want(t, "what PagerDuty was told", actions, "[trigger resolve trigger trigger]")
	for _, d := range deliveriesOf(t, r) {
		want(t, d.EventType, d.Status, control.Delivered)
	}
}

func TestAnAlertThatHangsDelaysNothing(t *testing.T) {
	t.Parallel()
	hanging := rig.NewReceiver(t)
	defer gate(hanging, rig.Reply{})()
	r := rig.Start(t, rig.Simple{More: `alerts:
  hangs: {url: "` + hanging.URL + `", signature: none, timeout: 1h, events: ["extract.*", "load.*"]}
  works: {url: "${ALERTS}", signature: none, events: [load.succeeded]}`}.YAML(), rig.Options{Serve: true})
	for n := 1; n <= 6; n++ {
		r.Table("users").Fill(n, n, "a")
		r.Queue("users", run.ExtractOptions{})
		untilRequests(t, r.Alerts, n)
	}
	want(t, "delivered", len(r.Receiver.Live("out")), 6)
	untilRequests(t, hanging, 4)
	want(t, "requests that hang", len(hanging.Requests()), 4)

	r.Stop()
	hanging.Always(rig.Reply{})
	r.Restart()
	r.Settle()
	for _, d := range deliveriesOf(t, r) {
		want(t, "an attempt cut short by a stop does not count", fmt.Sprint(d.Status, " ", len(d.Attempts)), "delivered 1")
	}
}

func TestRetentionSparesWhatIsPendingOrOwed(t *testing.T) {
	r, users := start(t, rig.Simple{More: `retention: 24h
alerts: {oncall: {url: "${ALERTS}", signature: none, events: [load.partial], retry_schedule: [48h]}}`})
	users.Fill(1, 1, "a")
	r.Receiver.Always(rig.Reply{Status: 409})
	r.Alerts.Always(rig.Reply{Status: 500})
	syncOne(t, r)
	r.Advance(23 * time.Hour)
	want(t, "tidying", r.Engine.Tidy(t.Context()), nil)
	want(t, "runs and events within retention", fmt.Sprint(len(r.Runs(run.Load)), len(events(t, r, ""))), "1 2")
	r.Advance(2 * time.Hour)
	rig.Eventually(t, "the server prunes by itself", func() bool { r.Advance(time.Minute); return len(r.Runs(run.Load)) == 0 })
	kept := events(t, r, "")
	want(t, "kept", fmt.Sprintln(len(kept), kept[0].Type, r.Stream("out").Owed), "1 load.partial 1\n")
}
