package pipeline

import (
	"context"
	"slices"

	"github.com/jonboulle/clockwork"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/store/jobs"
)

// node is this process's identity in the control store. Its context ends when
// its work must; a process that finds it was given up joins again as another.
type node struct {
	id  string
	ctx context.Context
	end context.CancelCauseFunc
	// watchdog ends a node of a shared state that fails to renew its lease.
	watchdog clockwork.Timer
}

// join registers the process, and recovers the work of those that are gone.
func (e *Engine) join(ctx context.Context) error {
	self := &node{id: newID()}
	self.ctx, self.end = context.WithCancelCause(context.Background())
	if e.options.Shared {
		self.watchdog = e.clock.AfterFunc(e.patience(), func() { self.end(errLeaseLost) })
		context.AfterFunc(self.ctx, func() { self.watchdog.Stop() })
	}
	e.node.Store(self)
	err := e.update(ctx, func(t *txn) error {
		t.AddNode(self.id, e.options.PublicURL, t.now.Add(e.lease()))
		t.recoverOrphans()
		return nil
	})
	if err != nil {
		self.end(errLeaseLost)
	}
	return err
}

// leave gives up the node, and the runs that no server would start.
func (e *Engine) leave() error {
	return e.update(context.Background(), func(t *txn) error {
		t.RemoveNode(e.node.Load().id)
		if t.publicURL() != "" {
			return nil
		}
		for _, active := range e.newBoard(t.setup, "", t.ActiveRuns(), nil).queued {
			if r := t.Run(active.ID); r != nil {
				t.end(r, run.Cancelled, errStopping)
			}
		}
		return nil
	})
}

// holdsLease is checked before every claim.
func (t *txn) holdsLease(id string) bool {
	return slices.ContainsFunc(t.Nodes(), func(n control.Node) bool { return n.ID == id })
}

// publicURL returns where acknowledgements can be posted, or "" if no server runs.
func (t *txn) publicURL() string {
	if t.engine.serving() {
		return t.engine.options.PublicURL
	}
	for _, n := range t.Nodes() {
		if n.PublicURL != "" {
			return n.PublicURL
		}
	}
	return ""
}

func (e *Engine) isDraining() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.draining
}

// shareProgress stores how far this node's runs are, and learns which of them
// another node was asked to cancel.
func (e *Engine) shareProgress(ctx context.Context) error {
	var here []*task
	e.mu.Lock()
	for _, t := range e.working {
		if t.Kind == jobs.Run {
			here = append(here, t)
		}
	}
	e.mu.Unlock()
	if len(here) == 0 {
		return nil
	}
	return e.update(ctx, func(tx *txn) error {
		for _, t := range here {
			if r := tx.Run(t.ID); r != nil && r.Node == t.node {
				e.showProgress(&r.Run)
				tx.PutRun(r)
				tx.handOver(r)
				if r.CancelRequested {
					tx.cancelled = append(tx.cancelled, r.ID)
				}
			}
		}
		return nil
	})
}

// showProgress gives a run that is under way here its latest counts.
func (e *Engine) showProgress(r *run.Run) {
	if t := e.task(jobs.Run, r.ID); t != nil && r.Status == run.Running {
		if counts := t.counts.Load(); counts != nil {
			r.Counts = *counts
		}
	}
}
