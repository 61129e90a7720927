package pipeline_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waybill/waybill/internal/alerts"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/testkit/rig"
	"github.com/waybill/waybill/pipeline"
)

func TestAcknowledgementsThatAreAlwaysLateStillCount(t *testing.T) {
	r, users := start(t, rig.Simple{Batch: true, Destination: "ack_timeout: 3s"})
	users.Fill(1, 4, "a")
	syncOne(t, r)
	first := r.Receiver.Take()[0]
	r.Advance(3 * time.Second)
	want(t, "events, with no load", len(events(t, r, alerts.StreamAcksOverdue)), 1)
	users.Fill(4, 4, "b")
	says(t, syncOne(t, r).Notices[0], "ack_timeout had passed for 4 records")
	r.Advance(3 * time.Second)
	syncOne(t, r)

	r.Restart()
	postAcks(t, first, `{"acknowledgements": [{"id": "1", "status": "rejected"}], "rest": "accepted"}`)
	want(t, "those of the same version are settled", statuses(r, "1", "2", "3", "4"), "[rejected delivered delivered awaiting_ack]")
	want(t, "events", len(events(t, r, alerts.StreamAcksOverdue)), 1)
}

func TestALateRestDoesNotCoverABatchWhoseAnswerWasLost(t *testing.T) {
	r, users := start(t, rig.Simple{Batch: true, Destination: "ack_timeout: 3s"})
	users.Fill(1, 1, "a")
	r.Receiver.Always(rig.Reply{Drop: true})
	syncOne(t, r)
	r.Receiver.Always(rig.Reply{})
	r.Reset("out")
	syncOne(t, r)
	postAcks(t, r.Receiver.Take()[0], `{"rest": "accepted"}`)
	want(t, "status", statuses(r, "1"), "[awaiting_ack]")
}

// walkCounter counts the candidates that the writer of a ledger is given.
type walkCounter struct {
	lake.Lake
	n *atomic.Int64
	// opened is true from a ledger's opening until its writer takes a view.
	opened *atomic.Bool
}

func (l walkCounter) Ledger(ctx context.Context, stream string) (lake.Ledger, error) {
	l.opened.Store(true)
	return l.Lake.Ledger(ctx, stream)
}

type countedView struct {
	lake.View
	n *atomic.Int64
}

func (l walkCounter) View(ctx context.Context, dataset, stream string) (lake.View, error) {
	view, err := l.Lake.View(ctx, dataset, stream)
	if l.opened.Swap(false) {
		view = countedView{view, l.n}
	}
	return view, err
}

func (v countedView) counting(yield func(*lake.Candidate) error) func(*lake.Candidate) error {
	return func(c *lake.Candidate) error { v.n.Add(1); return yield(c) }
}

func (v countedView) Records(ctx context.Context, span lake.Span, yield func(*lake.Candidate) error) error {
	return v.View.Records(ctx, span, v.counting(yield))
}

func (v countedView) Unsettled(ctx context.Context, yield func(*lake.Candidate) error) error {
	return v.View.Unsettled(ctx, v.counting(yield))
}

func (v countedView) Lookup(ctx context.Context, ids []string, yield func(*lake.Candidate) error) error {
	return v.View.Lookup(ctx, ids, v.counting(yield))
}

func TestARestCostsItsBatch(t *testing.T) {
	t.Parallel()
	var walked atomic.Int64
	config := rig.Simple{Batch: true, Destination: "ack_timeout: 1h, max_size_per_batch: 10"}
	r := rig.Start(t, config.YAML(), rig.Options{Serve: true, FakeClock: true, Adjust: func(o *pipeline.Options) { o.Lake = walkCounter{o.Lake, &walked, new(atomic.Bool)} }})
	r.Table("users").Fill(1, 500, "a")
	syncOne(t, r)
	batches := r.Receiver.Take()
	for i, c := range []struct {
		rest string
		want run.RecordStatus
	}{{"accepted", run.Delivered}, {"rejected", run.Rejected}, {"retry", run.Owed}} {
		walked.Store(0)
		postAcks(t, batches[i], `{"rest": "`+c.rest+`"}`)
		want(t, "status", statuses(r, batches[i].Records[9].ID)[0], c.want)
		want(t, "records looked at for "+c.rest, walked.Load(), 10)
	}
}
