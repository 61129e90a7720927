package pipeline_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/testkit/rig"
)

const mixedAcks = `{"acknowledgements": [{"id": "1", "status": "rejected", "error_code": "bad_email", "message": "no @"},
	{"id": 2, "status": "retry"}], "rest": "accepted"}`

// postAcks does what a receiver does, from any goroutine.
func postAcks(t *testing.T, batch *rig.Request, body string) {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, batch.Ack.URL, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+batch.Ack.Token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Error(err)
		return
	}
	defer response.Body.Close()
	if answer, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		t.Errorf("posting acknowledgements: %s %s", response.Status, answer)
	}
}

func statuses(r *rig.Rig, ids ...string) (all []run.RecordStatus) {
	r.Settle()
	for _, id := range ids {
		all = append(all, r.Record("out", id).Status)
	}
	return all
}

func TestAcknowledgementsMeanTheSameHoweverTheyCome(t *testing.T) {
	for _, keys := range []string{"", "ack_timeout: 15m"} {
		for _, way := range []string{"inline", "early", "posted twice after a restart"} {
			t.Run(way+" "+keys, func(t *testing.T) {
				r, users := start(t, rig.Simple{Batch: true, Destination: keys})
				users.Fill(1, 3, "a")
				r.Receiver.Script(func(request *rig.Request) (reply rig.Reply) {
					switch way {
					case "inline":
						reply.Body = mixedAcks
					case "early":
						postAcks(t, request, mixedAcks)
					}
					return reply
				})
				syncOne(t, r)
				batch := r.Receiver.Take()[0]
				if strings.HasPrefix(way, "posted") {
					r.Restart()
					postAcks(t, batch, mixedAcks)
					r.Settle()
					postAcks(t, batch, mixedAcks)
				}
				want(t, "records", statuses(r, "1", "2", "3"), "[rejected owed delivered]")
				rejected := r.Record("out", "1")
				want(t, "rejection", fmt.Sprintln(rejected.LastAttempt.Acknowledgement, rejected.Error.Code, rejected.Error.Message), "rejected bad_email no @\n")

				r.Receiver.Always(rig.Reply{Body: `{"rest": "accepted"}`})
				r.Advance(time.Hour)
				syncOne(t, r)
				again := r.Receiver.Take()
				want(t, "sent again", rig.IDs(again), "[2]")
				want(t, "under a new version", again[0].Records[0].Version > batch.Records[1].Version, true)
				postAcks(t, batch, mixedAcks)
				want(t, "after a late repeat", statuses(r, "1", "2", "3"), "[rejected delivered delivered]")
			})
		}
	}
}

func TestAckTimeout(t *testing.T) {
	r, users := start(t, rig.Simple{Batch: true, Destination: "ack_timeout: 15m"})
	users.Fill(1, 3, "a")
	r.Receiver.Always(rig.Reply{Body: "thanks"})
	syncOne(t, r)
	first := r.Receiver.Take()[0]
	postAcks(t, first, `{"acknowledgements": [{"id": "1", "status": "accepted"}]}`)
	r.Advance(15*time.Minute - time.Second)
	syncOne(t, r)
	want(t, "in time", fmt.Sprint(sent(r), r.Stream("out").Backlog), "[] {0 2}")
	r.Advance(time.Second)
	want(t, "overdue", r.Stream("out").Backlog, "{2 0}")

	postAcks(t, first, `{"acknowledgements": [{"id": "2", "status": "accepted"}]}`)
	syncOne(t, r)
	second := r.Receiver.Take()[0]
	want(t, "sent again as it was", second.Records, first.Records[2:])
	want(t, "before word on the new batch", statuses(r, "1", "2", "3"), "[delivered delivered awaiting_ack]")

	// An acknowledgement settles the version that was sent, and not one that came since.
	users.Fill(3, 3, "b")
	r.Extract("users", run.ExtractOptions{Load: new(false)})
	postAcks(t, second, `{"rest": "accepted"}`)
	want(t, "changed meanwhile", statuses(r, "3"), "[owed]")
	syncOne(t, r)
	want(t, "held", r.Receiver.Live("out")["3"], `{"id":3,"name":"b"}`)
}

func TestWithoutAServerABatchHasNoAckAddress(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Simple{Batch: true, Destination: `response_acks: 'map(body.errors, {{id: ids[.index], status: "rejected"}})'`}.YAML(), rig.Options{})
	r.Table("users").Fill(1, 2, "a")
	r.Receiver.Always(rig.Reply{Body: `{"errors": [{"index": 1}]}`})
	want(t, "load", ended(syncOne(t, r)), "partial records_failed")
	want(t, "ack", r.Receiver.Take()[0].Ack.URL, "")
	want(t, "records", statuses(r, "1", "2"), "[delivered rejected]")
}
