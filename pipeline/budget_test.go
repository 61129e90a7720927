package pipeline_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/testkit/rig"
	"github.com/waybill/waybill/pipeline"
)

// holdingLake counts the records of one stream that were marked.
type holdingLake struct {
	lake.Lake
	stream string
	marked *atomic.Int64
}

type holdingLedger struct {
	lake.Ledger
	marked *atomic.Int64
}

func (l holdingLake) Ledger(ctx context.Context, stream string) (lake.Ledger, error) {
	ledger, err := l.Lake.Ledger(ctx, stream)
	if err != nil || stream != l.stream {
		return ledger, err
	}
	return holdingLedger{ledger, l.marked}, nil
}

func (l holdingLedger) Mark(ctx context.Context, updates []lake.Update) error {
	l.marked.Add(int64(len(updates)))
	return l.Ledger.Mark(ctx, updates)
}

func TestADestinationThatHangsHoldsItsShareAndStarvesNobody(t *testing.T) {
	t.Parallel()
	var marked atomic.Int64
	r := rig.Start(t, `
server: {load_buffer: 100KB}
datasets: {users: {source: app, table: users, primary_key_column: id}}
destinations:
  slow: {type: webhook_batch, signature: none, request_template: {uri: "${RECEIVER}"}, max_size_per_batch: 2, timeout: 1h}
  quick: {type: webhook_batch, signature: none, request_template: {uri: "${RECEIVER}"}}
streams:
  stuck: {dataset: users, destination: slow}
  free: {dataset: users, destination: quick}
`, rig.Options{Serve: true, Adjust: func(o *pipeline.Options) { o.Lake = holdingLake{o.Lake, "stuck", &marked} }})
	r.Table("users").Fill(1, 600, strings.Repeat("a", 1000))
	release := make(chan struct{})
	r.Receiver.Script(func(request *rig.Request) rig.Reply {
		if request.Stream == "stuck" {
			<-release
		}
		return rig.Reply{}
	})
	r.Queue("users", run.ExtractOptions{})
	rig.Eventually(t, "the other load has ended", func() bool { return r.Stream("free").LastSuccessAt != nil && marked.Load() > 0 })
	held := marked.Load()
	close(release)
	if held > 50 { // Each is 2 KB, in its window and in its request.
		t.Errorf("the load that hangs holds %d records of 1 KB, in a budget of 100 KB", held)
	}
	r.Settle()
	want(t, "records of each", []int{len(r.Receiver.Live("stuck")), len(r.Receiver.Live("free"))}, []int{600, 600})
	for _, load := range r.Runs(run.Load) {
		want(t, load.StreamID+" says that its batches were cut", strings.Contains(strings.Join(load.Notices, " "), "server.load_buffer"), load.StreamID == "free")
	}
}
