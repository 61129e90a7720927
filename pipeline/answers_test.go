package pipeline_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/testkit/rig"
)

// What a load does after an answer.
const (
	goesOn = "goes on"
	halts  = "halts"
	trips  = "halts and sets the breaker"
)

// Of two records that travel apart, the first always gets the row's answer.
func TestTableOfAnswers(t *testing.T) {
	wait := map[string]string{"Retry-After": "3600"}
	rows := []struct {
		reply         rig.Reply
		attempts      int
		record, batch run.RecordStatus
		code, load    string
	}{
		{rig.Reply{Status: 200}, 1, run.Delivered, run.Delivered, "", goesOn},
		{rig.Reply{Status: 204}, 1, run.Delivered, run.Delivered, "", goesOn},
		{rig.Reply{Status: 429, Header: wait}, 3, run.Owed, run.Owed, "rate_limited", halts},
		{rig.Reply{Status: 503, Header: wait}, 3, run.Owed, run.Owed, "server_error", trips},
		{rig.Reply{Status: 504, Header: wait}, 3, run.Owed, run.Owed, "server_error", trips},
		{rig.Reply{Status: 400}, 1, run.Rejected, run.Owed, "bad_request", goesOn},
		{rig.Reply{Status: 412}, 1, run.Rejected, run.Owed, "precondition_failed", goesOn},
		{rig.Reply{Status: 413}, 1, run.Rejected, run.Owed, "payload_too_large", goesOn},
		{rig.Reply{Status: 422}, 1, run.Rejected, run.Owed, "unprocessable", goesOn},
		{rig.Reply{Status: 302, Header: map[string]string{"Location": "/login"}}, 1, run.Owed, run.Owed, "redirected", trips},
		{rig.Reply{Status: 401}, 1, run.Owed, run.Owed, "unauthorized", trips},
		{rig.Reply{Status: 403}, 1, run.Owed, run.Owed, "forbidden", trips},
		{rig.Reply{Status: 404}, 1, run.Owed, run.Owed, "not_found", trips},
		{rig.Reply{Status: 405}, 1, run.Owed, run.Owed, "method_not_allowed", trips},
		{rig.Reply{Status: 407}, 1, run.Owed, run.Owed, "unauthorized", trips},
		{rig.Reply{Status: 410}, 1, run.Owed, run.Owed, "not_found", trips},
		{rig.Reply{Status: 500, Header: wait}, 1, run.Owed, run.Owed, "server_error", trips},
		{rig.Reply{Status: 503}, 1, run.Owed, run.Owed, "server_error", trips},
		{rig.Reply{Drop: true}, 1, run.Owed, run.Owed, "unreachable", trips},
		{rig.Reply{Status: 429}, 1, run.Owed, run.Owed, "rate_limited", halts},
		{rig.Reply{Status: 429, Header: map[string]string{"Retry-After": "soon"}}, 1, run.Owed, run.Owed, "rate_limited", halts},
		{rig.Reply{Status: 409}, 1, run.Owed, run.Owed, "client_error", goesOn},
		{rig.Reply{Status: 418}, 1, run.Delivered, run.Delivered, "", goesOn},       // by accept_statuses
		{rig.Reply{Status: 451}, 1, run.Rejected, run.Owed, "client_error", goesOn}, // by reject_statuses
		{rig.Reply{Wait: make(chan struct{})}, 1, run.Owed, run.Owed, "timeout", trips},
	}
	for mode, batch := range map[string]bool{"record": false, "batch": true} {
		t.Run(mode, func(t *testing.T) {
			r, users := start(t, rig.Simple{})
			for i, row := range rows {
				config := rig.Simple{Batch: batch, Destination: "max_concurrency: 1, accept_statuses: [418], reject_statuses: [451]"}
				status := row.record
				if batch {
					config.Destination, status = config.Destination+", max_size_per_batch: 1", row.batch
				}
				if row.code == "timeout" {
					config.Destination += ", timeout: 500ms"
				}
				r.Reload(config.YAML())
				users.Fill(1, 2, fmt.Sprint("change ", i))
				r.Receiver.Script(func(request *rig.Request) rig.Reply {
					if request.Has("1") {
						return row.reply
					}
					return rig.Reply{}
				})
				name, before := fmt.Sprintf("row %d (%d %s): ", i, row.reply.Status, row.code), r.Clock.Now()
				load, record := syncOne(t, r), r.Record("out", "1")

				arrived, result := strings.Repeat("1 ", row.attempts), "failed "+row.code
				if row.load == goesOn {
					arrived += "2"
					if row.code == "" {
						result = "succeeded"
					} else if !batch {
						result = "partial records_failed"
					}
				}
				want(t, name+"requests", sent(r), strings.Fields(arrived))
				want(t, name+"waited", r.Clock.Since(before), time.Duration(row.attempts-1)*30*time.Second)
				want(t, name+"load", ended(load), result)
				want(t, name+"record", record.Status, status)
				want(t, name+"last answer", fmt.Sprint(record.LastAttempt.Status, record.LastAttempt.Code), fmt.Sprint(row.reply.Status, row.code))
				want(t, name+"breaker", r.Stream("out").IsCircuitBroken, row.load == trips)

				var owed []string
				if status == run.Owed {
					owed = append(owed, "1")
				}
				if row.load != goesOn {
					owed = append(owed, "2")
				}
				if row.code != "timeout" { // Its short timeout is no place for a load that must succeed.
					r.Receiver.Always(rig.Reply{})
					r.Reset("out")
					want(t, name+"next load", ended(r.Load("out", run.LoadOptions{})), "succeeded")
					want(t, name+"owed", sent(r), owed)
				}
			}
		})
	}
}

func TestTheLastAttemptDecides(t *testing.T) {
	r, users := start(t, rig.Simple{})
	for last, status := range map[int]run.RecordStatus{200: run.Delivered, 422: run.Rejected} {
		users.Fill(1, 1, fmt.Sprint(last))
		before := len(r.Receiver.Requests())
		r.Receiver.Script(func(request *rig.Request) rig.Reply {
			if request.N < before+3 {
				return rig.Reply{Status: 503, Header: map[string]string{"Retry-After": "1"}}
			}
			return rig.Reply{Status: last}
		})
		syncOne(t, r)
		attempts := r.Receiver.Take()
		want(t, "attempts", len(attempts), 3)
		want(t, "key of the third", attempts[2].Header.Get("Idempotency-Key"), attempts[0].Header.Get("X-Prequel-Idempotency-Key"))
		want(t, "record", r.Record("out", "1").Status, status)
		want(t, "breaker", r.Stream("out").IsCircuitBroken, false)
	}
}

func TestLoadHaltsAtTheHundredthFailure(t *testing.T) {
	one := "max_concurrency: 1"
	for name, c := range map[string]struct {
		config rig.Simple
		status int
		with99 string
	}{
		"rejections":      {rig.Simple{Destination: one}, 422, "partial records_failed"},
		"other 4xx":       {rig.Simple{Destination: one}, 409, "partial records_failed"},
		"refused batches": {rig.Simple{Batch: true, Destination: one + ", max_size_per_batch: 1"}, 400, "failed bad_request"},
		"record_schema":   {rig.Simple{Destination: one + ", record_schema: {properties: {name: {pattern: ^good}}}"}, 200, "partial records_failed"},
		"mappings":        {rig.Simple{Destination: one, Stream: `mappings: {n: {expr: 'name startsWith "good" ? name : int(name)'}}`}, 200, "partial records_failed"},
	} {
		t.Run(name, func(t *testing.T) {
			r, users := start(t, c.config)
			r.Receiver.Script(func(request *rig.Request) rig.Reply {
				if request.Has("999") {
					return rig.Reply{}
				}
				return rig.Reply{Status: c.status}
			})
			users.Fill(101, 199, "bad")
			users.Fill(999, 999, "good")
			load := syncOne(t, r)
			want(t, "with 99", fmt.Sprint(ended(load), " ", load.Errored, load.Loaded), c.with99+" 99 1")

			users.Fill(101, 200, "worse")
			users.Fill(999, 999, "good too")
			load = syncOne(t, r)
			want(t, "with 100", fmt.Sprint(ended(load), " ", load.Errored), "failed too_many_failures 100")
			want(t, "breaker", r.Stream("out").IsCircuitBroken, false)

			// However many are bad, the good record is not starved.
			r.Load("out", run.LoadOptions{})
			want(t, "the good record", r.Record("out", "999").Status, run.Delivered)
		})
	}
}

func TestARefusedBatchCountsOnce(t *testing.T) {
	r, users := start(t, rig.Simple{Batch: true, Destination: "max_size_per_batch: 150, max_concurrency: 1"})
	users.Fill(101, 300, "a")
	r.Receiver.Script(refusing(422, "101"))
	load := syncOne(t, r)
	want(t, "load", fmt.Sprint(ended(load), " ", load.Loaded, load.Errored), "failed unprocessable 50 150")
	says(t, load.Error.Message, "split_on_reject")
	want(t, "owed", r.Stream("out").Owed, 150)
}

func TestSplitOnRejectIsolatesEachBadRecord(t *testing.T) {
	r, users := start(t, rig.Simple{Batch: true, Destination: "split_on_reject: true"})
	users.Fill(10, 41, "a")
	r.Receiver.Script(refusing(422, "13", "40"))
	load := syncOne(t, r)
	want(t, "load", fmt.Sprint(ended(load), " ", load.Loaded), "partial records_failed 30")
	want(t, "failures", failuresOf(t, r, load), "[13:unprocessable 40:unprocessable]")
	want(t, "held by the receiver", len(r.Receiver.Live("out")), 30)
	keys := map[string]bool{}
	for _, request := range r.Receiver.Take() {
		keys[request.Header.Get("Idempotency-Key")] = true
	}
	want(t, "requests, each with its own key", len(keys), 1+2+4*4)
	syncOne(t, r)
	want(t, "sent again", sent(r), "[]")
}

func TestFailedRecordsGoLastAndTakeTurns(t *testing.T) {
	r, users := start(t, rig.Simple{Destination: "max_concurrency: 1", Stream: "max_failed_records: 2"})
	r.Receiver.Script(func(request *rig.Request) rig.Reply {
		r.Clock.Advance(time.Millisecond)
		return refusing(409, "1", "2", "3")(request)
	})
	users.Fill(1, 4, "a")
	for _, order := range []string{"[1 2]", "[3 4 1]", "[2 3]"} {
		syncOne(t, r)
		want(t, "order", rig.IDs(r.Receiver.Take()), order)
	}
	users.Fill(9, 9, "a")
	syncOne(t, r)
	want(t, "order with a new record", rig.IDs(r.Receiver.Take()), "[9 1 2]")
}

func TestDestinationBreaker(t *testing.T) {
	r, users := start(t, rig.Simple{Destination: "max_concurrency: 2"})
	users.Fill(10, 19, "a")
	fail, finish := make(chan struct{}), make(chan struct{})
	r.Receiver.Script(func(request *rig.Request) rig.Reply {
		if request.Has("10") {
			return rig.Reply{Wait: finish}
		}
		return rig.Reply{Status: 500, Body: "disk full", Wait: fail}
	})
	r.Queue("users", run.ExtractOptions{})
	untilRequests(t, r.Receiver, 2)
	behind, err := r.Engine.Load(t.Context(), "out", run.LoadOptions{})
	want(t, "queueing", err, nil)
	close(fail)
	rig.Eventually(t, "the 500 is counted", func() bool { return r.Stream("out").ActiveRun.Errored == 1 })
	close(finish)
	r.Settle()
	want(t, "sent", sent(r), "[10 11]")
	want(t, "the request in flight", r.Record("out", "10").Status, run.Delivered)
	want(t, "the load behind", ended(r.Wait(behind)), "cancelled circuit_broken")

	r.Restart()
	stream := r.Stream("out")
	want(t, "stream", fmt.Sprintln(stream.IsCircuitBroken, stream.CircuitBrokenAt, stream.Owed), fmt.Sprintln(true, rig.Epoch, 9))
	says(t, stream.CircuitBrokenError.Message, "500", "disk full")
	users.Fill(20, 20, "a")
	extract, loads := r.Sync("users")
	want(t, "extract, and its loads", fmt.Sprint(ended(extract), loads), "succeeded[]")
	want(t, "manual load", refusal(r, "out"), "circuit_broken")

	r.Receiver.Always(rig.Reply{})
	r.Reset("out")
	want(t, "after the reset", ended(syncOne(t, r)), "succeeded")
	want(t, "sent", sent(r), "[11 12 13 14 15 16 17 18 19 20]")
}

func TestAutoResetProbesOnTheAlertSchedule(t *testing.T) {
	r, users := start(t, rig.Simple{Destination: "max_concurrency: 1", Stream: "auto_reset: true"})
	users.Fill(1, 5, "a")
	r.Receiver.Always(rig.Reply{Status: 502})
	syncOne(t, r)
	r.Receiver.Take()
	for _, wait := range []time.Duration{10 * time.Second, 30 * time.Second, 2 * time.Minute, 10 * time.Minute, time.Hour, 6 * time.Hour, 6 * time.Hour} {
		r.Advance(wait - time.Second)
		want(t, fmt.Sprint("requests within ", wait), len(sent(r)), 0)
		r.Advance(time.Second)
		want(t, fmt.Sprint("requests after ", wait), len(sent(r)), 1)
	}
	want(t, "failures reported", len(events(t, r, "load.failed")), 1)
	r.Receiver.Always(rig.Reply{})
	r.Restart()
	r.Advance(6 * time.Hour)
	want(t, "sent", sent(r), "[1 2 3 4 5]")
	want(t, "breaker", r.Stream("out").IsCircuitBroken, false)
	want(t, "events", fmt.Sprint(len(events(t, r, "stream.circuit_reset")), len(events(t, r, "stream.recovered"))), "1 1")
}

func TestARejectedProbeDoesNotKeepTheStreamBroken(t *testing.T) {
	r, users := start(t, rig.Simple{Destination: "max_concurrency: 1", Stream: "auto_reset: true"})
	users.Fill(1, 3, "a")
	r.Receiver.Always(rig.Reply{Status: 502})
	syncOne(t, r)
	r.Receiver.Script(refusing(422, "2"))
	r.Advance(10 * time.Second)
	r.Advance(30 * time.Second)
	want(t, "breaker", r.Stream("out").IsCircuitBroken, false)
	want(t, "delivered", len(r.Receiver.Live("out")), 2)
}

func TestPausedAndDisabledStreamsDoNotLoad(t *testing.T) {
	r, users := start(t, rig.Simple{Stream: "is_enabled: false"})
	users.Fill(1, 2, "a")
	r.Sync("users")
	want(t, "disabled", refusal(r, "out"), "stream_disabled")
	want(t, "pausing", r.Engine.ChangeStream(t.Context(), "out", run.StreamChange{IsPaused: new(true)}), nil)
	r.Reload(rig.Simple{}.YAML())
	r.Restart()
	r.Sync("users")
	want(t, "paused", refusal(r, "out"), "stream_paused")
	want(t, "sent", sent(r), "[]")
	want(t, "resuming", r.Engine.ChangeStream(t.Context(), "out", run.StreamChange{IsPaused: new(false)}), nil)
	syncOne(t, r)
	want(t, "sent", sent(r), "[1 2]")
}
