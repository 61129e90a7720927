package cli

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/waybill/waybill/internal/api"
	"github.com/waybill/waybill/internal/run"
)

const barInterval = 200 * time.Millisecond

// bars shows the runs that are under way, if standard error is a terminal.
type bars struct {
	stdout   io.Writer
	progress *mpb.Progress // nil without a terminal
	shown    map[string]*bar
	quit     context.CancelFunc
	running  sync.WaitGroup
}

type bar struct {
	*mpb.Bar
	expected int64
	text     atomic.Pointer[string]
}

func (p *program) startBars(ctx context.Context, s *session) *bars {
	b := &bars{stdout: p.Stdout, shown: map[string]*bar{}}
	if !isTerminal(p.Stderr) {
		return b
	}
	b.progress = mpb.New(mpb.WithOutput(p.Stderr), mpb.WithWidth(30))
	ctx, b.quit = context.WithCancel(ctx)
	b.running.Go(func() {
		ticker := time.NewTicker(barInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				b.update(ctx, s)
			case <-ctx.Done():
				b.show(ctx, s, nil)
				return
			}
		}
	})
	return b
}

// writer returns where lines go so that they do not tear the bars.
func (b *bars) writer() io.Writer {
	if b.progress != nil && isTerminal(b.stdout) {
		return b.progress
	}
	return b.stdout
}

// update ignores errors: whoever waits for the runs reports them.
func (b *bars) update(ctx context.Context, s *session) {
	extracts, _ := api.Call[api.Extracts](ctx, s.Client, http.MethodGet, "/import/extracts?status=running", nil)
	loads, _ := api.Call[api.Loads](ctx, s.Client, http.MethodGet, "/import/loads?status=running", nil)
	b.show(ctx, s, append(extracts.Extracts, loads.Loads...))
}

func (b *bars) show(ctx context.Context, s *session, running []run.Run) {
	still := map[string]*bar{}
	for _, r := range running {
		shown := b.shown[r.ID]
		if shown == nil {
			shown = b.add(ctx, s, &r)
		}
		still[r.ID] = shown
		done := r.Processed
		if r.Kind == run.Load {
			done = r.Loaded + r.Errored
		}
		shown.text.Store(new(" " + summarize(&r)))
		shown.SetTotal(max(shown.expected, r.Processed)+1, false)
		shown.SetCurrent(done)
	}
	for id, shown := range b.shown {
		if still[id] == nil {
			shown.Abort(true)
		}
	}
	b.shown = still
}

// add expects as many records as the dataset has, or as its last extract
// changed. A run with nothing to go by gets a spinner.
func (b *bars) add(ctx context.Context, s *session, r *run.Run) *bar {
	got, _ := api.Call[api.OneDataset](ctx, s.Client, http.MethodGet, api.Path("/import/datasets/%s", r.DatasetID), nil)
	added := &bar{expected: got.Dataset.Records}
	if last := got.Dataset.LastRun; r.Kind == run.Load && last != nil {
		added.expected = last.Inserted + last.Updated + last.Deleted
	}
	var style mpb.BarFillerBuilder = mpb.BarStyle()
	if added.expected == 0 {
		style = mpb.SpinnerStyle().PositionLeft()
	}
	added.text.Store(new(""))
	added.Bar = b.progress.New(0, style,
		mpb.PrependDecorators(decor.Name(string(r.Kind)+" "+r.Subject()+" ", decor.WCSyncWidthR)),
		mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return *added.text.Load() })))
	return added
}

func (b *bars) stop() {
	if b.progress != nil {
		b.quit()
		b.running.Wait()
		b.progress.Wait()
	}
}
