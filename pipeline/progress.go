package pipeline

import (
	"context"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/jobs"
)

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
