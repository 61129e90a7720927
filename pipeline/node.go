package pipeline

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/waybill/waybill/internal/control"
	"github.com/waybill/waybill/internal/jobs"
	"github.com/waybill/waybill/internal/run"
)

const (
	heartbeat = 2 * time.Second
	// lease is how long a silent node keeps its work.
	lease = 20 * time.Second
)

// node is this process's identity in the control store. Its context ends when
// its work must; a process that finds it was given up joins again as another.
type node struct {
	id  string
	ctx context.Context
	end context.CancelCauseFunc
}

// join registers the process, and recovers the work of those that are gone.
func (e *Engine) join(ctx context.Context) error {
	self := &node{id: newID()}
	self.ctx, self.end = context.WithCancelCause(context.Background())
	e.node.Store(self)
	return e.update(ctx, func(t *txn) error {
		t.AddNode(self.id, e.options.PublicURL, t.now.Add(lease))
		t.recoverOrphans()
		return nil
	})
}

// leave gives up the node, and the runs that only it would have started.
func (e *Engine) leave() error {
	return e.update(context.Background(), func(t *txn) error {
		t.RemoveNode(e.node.Load().id)
		for _, active := range e.newBoard(t.setup, "", t.ActiveRuns(), nil).queued {
			if r := t.Run(active.ID); r != nil && !e.serving() {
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

// heartbeatLoop renews the lease, shares the progress of this node's runs, and
// learns which of them another node was asked to cancel.
func (e *Engine) heartbeatLoop(ctx context.Context) {
	renewed := e.clock.Now()
	for {
		select {
		case <-e.clock.After(heartbeat):
		case <-ctx.Done():
			return
		}
		self, asked := e.node.Load(), e.clock.Now()
		var held bool
		beat, cancel := context.WithTimeout(ctx, lease/4)
		err := e.options.Control.Update(beat, func(tx *control.Tx) error {
			held = !errors.Is(context.Cause(self.ctx), errLeaseLost) && tx.RenewNode(self.id, e.now().Add(lease))
			e.shareProgress(tx, self.id)
			return nil
		})
		cancel()
		switch {
		case err == nil && held:
			renewed = asked
		case err == nil && !e.isDraining():
			self.end(errLeaseLost)
			e.log.Warn("this node was given up for dead; it drops its work and joins again")
			e.complain("this node could not join again", e.join(ctx))
			renewed = asked
		case e.clock.Since(renewed) > lease/2+heartbeat: // Stop sending before anybody else may start.
			self.end(errLeaseLost)
		}
		e.complain("the lease could not be renewed", err)
	}
}

func (e *Engine) isDraining() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.draining
}

func (e *Engine) shareProgress(tx *control.Tx, self string) {
	for _, active := range tx.ActiveRuns() {
		if active.Node != self {
			continue
		}
		if r := tx.Run(active.ID); r != nil {
			e.showProgress(&r.Run)
			tx.PutRun(r)
			if r.CancelRequested {
				e.callOff(r.ID)
			}
		}
	}
}

// showProgress gives a run that is under way here its latest counts.
func (e *Engine) showProgress(r *run.Run) {
	if t := e.task(jobs.Run, r.ID); t != nil && r.Status == run.Running {
		if counts := t.counts.Load(); counts != nil {
			r.Counts = *counts
		}
	}
}
