package pipeline_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/testkit/rig"
	"github.com/waybill/waybill/pipeline"
)

// secondStream continues the streams of a rig.Simple.
const secondStream = "  second: {dataset: users, destination: hook}\n"

// untilLoading waits until a stream's load has started.
func untilLoading(t *testing.T, r *rig.Rig, stream string) {
	t.Helper()
	rig.Eventually(t, "a load of "+stream+" is under way", func() bool {
		active := r.Stream(stream).ActiveRun
		return active != nil && active.Status == run.Running
	})
}

func TestStreamsShareTheirDestinationsConcurrency(t *testing.T) {
	r, users := start(t, rig.Simple{Destination: "max_concurrency: 3", More: secondStream})
	users.Fill(1, 20, "a")
	var flying, excess atomic.Int32
	release := make(chan struct{})
	r.Receiver.Script(func(*rig.Request) rig.Reply {
		if flying.Add(1) > 3 {
			excess.Add(1)
		}
		<-release
		flying.Add(-1)
		return rig.Reply{}
	})
	r.Queue("users", run.ExtractOptions{})
	untilRequests(t, r.Receiver, 3)
	untilLoading(t, r, "out")
	untilLoading(t, r, "second")
	close(release)
	r.Settle()
	want(t, "requests, and those over the limit", fmt.Sprint(len(sent(r)), excess.Load()), "40 0")
}

func TestStreamsShareTheirDestinationsRate(t *testing.T) {
	for name, config := range map[string]rig.Simple{
		"records":  {Batch: true, Destination: "max_records_per_minute: 6, max_size_per_batch: 2"},
		"requests": {Batch: true, Destination: "max_requests_per_minute: 3, max_size_per_batch: 2"},
	} {
		t.Run(name, func(t *testing.T) {
			config.More, config.Destination = secondStream, config.Destination+", secret: whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0"
			r, users := start(t, config)
			users.Fill(1, 4, "a")
			r.Queue("users", run.ExtractOptions{})
			for n := 1; n < 4; n++ {
				untilRequests(t, r.Receiver, n)
				rig.Eventually(t, "the next request starts", func() bool {
					r.Clock.Advance(time.Second)
					return len(r.Receiver.Requests()) > n
				})
			}
			r.Settle()
			requests := r.Receiver.Take()
			want(t, "requests", len(requests), 4)
			for i, request := range requests { // Each is signed with the time at which it left.
				if at, earliest := request.Header.Get("webhook-timestamp"), fmt.Sprint(rig.Epoch.Unix()+int64(20*i)); at < earliest {
					t.Errorf("request %d left at %s, before %s", i, at, earliest)
				}
			}
		})
	}
}

func TestRetryAfterHoldsEveryStreamOfTheDestination(t *testing.T) {
	t.Parallel()
	waiting, resume := make(chan time.Duration), make(chan struct{})
	config := rig.Simple{More: secondStream, Destination: "secret: whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0"}
	r := rig.Start(t, config.YAML(), rig.Options{FakeClock: true, Sleep: func(_ context.Context, d time.Duration) error {
		waiting <- d
		<-resume
		return nil
	}})
	r.Table("users").Fill(1, 1, "a")
	r.Extract("users", run.ExtractOptions{Load: new(false)})
	r.Receiver.Always(rig.Reply{Status: 429, Header: map[string]string{"Retry-After": "20"}})
	_, err := r.Engine.Load(t.Context(), "out", run.LoadOptions{})
	want(t, "queueing", err, nil)
	want(t, "wait", <-waiting, "20s")

	r.Receiver.Always(rig.Reply{})
	_, err = r.Engine.Load(t.Context(), "second", run.LoadOptions{})
	want(t, "queueing", err, nil)
	// The dispatcher has one timer on the clock; the second is the held request's.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	want(t, "waiting for a held request", r.Clock.BlockUntilContext(ctx, 2), nil)
	want(t, "requests meanwhile", len(r.Receiver.Take()), 1)
	rig.Eventually(t, "it goes", func() bool { r.Clock.Advance(20 * time.Second); return len(r.Receiver.Requests()) == 2 })
	close(resume)
	r.Settle()
	want(t, "delivered", fmt.Sprint(len(r.Receiver.Live("out")), len(r.Receiver.Live("second"))), "1 1")
}

// watchedLake tells a test of each record that a load reads.
type watchedLake struct {
	lake.Lake
	onRead func()
}

func (l watchedLake) View(ctx context.Context, dataset, stream string) (lake.View, error) {
	view, err := l.Lake.View(ctx, dataset, stream)
	return watchedView{view, l.onRead}, err
}

type watchedView struct {
	lake.View
	onRead func()
}

func (v watchedView) Records(ctx context.Context, span lake.Span, yield func(*lake.Candidate) error) error {
	return v.View.Records(ctx, span, func(c *lake.Candidate) error { v.onRead(); return yield(c) })
}

// Memory stays flat if reading cannot run far ahead of a slow receiver.
func TestReadingWaitsForASlowReceiver(t *testing.T) {
	t.Parallel()
	const records, size, mostAhead = 400, 64 << 10, 14 << 20
	var read atomic.Int64
	config := rig.Simple{Batch: true, Destination: "max_size_per_batch: 4, max_concurrency: 1", Stream: `mappings: {text: {expr: 'name + name + name + name + name + name + name + name'}}`}
	r := rig.Start(t, config.YAML(), rig.Options{Adjust: func(o *pipeline.Options) {
		o.Lake = watchedLake{o.Lake, func() { read.Add(1) }}
	}})
	r.Table("users").Fill(1, records, strings.Repeat("x", size/8))
	open := gate(r.Receiver, rig.Reply{Status: 429})
	r.Queue("users", run.ExtractOptions{})
	untilRequests(t, r.Receiver, 1)
	rig.Eventually(t, "reading has run ahead", func() bool { return read.Load()*size > 8<<20 })
	open()
	r.Settle()
	if got := read.Load() * size; got > mostAhead {
		t.Errorf("%d of %d bytes were read while the first request was under way", got, records*size)
	}
}
