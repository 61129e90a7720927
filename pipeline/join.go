package pipeline

import (
	"context"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
)

// join registers the process, and recovers the work of those that are gone.
func (e *Engine) join(ctx context.Context) error {
	return e.member.Join(func(add func(*control.Tx)) error {
		return e.update(ctx, func(t *txn) error {
			add(t.Tx)
			t.SetNodeConfig(e.member.Node().ID, t.Config.Digest())
			t.recoverOrphans()
			return nil
		})
	})
}

// renew renews the lease, or joins again if it is lost.
func (e *Engine) renew(ctx context.Context) error {
	lost, err := e.member.Renew(ctx)
	if !lost || e.isDraining() {
		return err
	}
	if err := e.join(ctx); err != nil {
		return err
	}
	e.log.Warn("this node was out of touch for too long; it has dropped its work and joined again")
	e.nudge()
	return nil
}

// leave gives up the node, and the runs that no server would start.
func (e *Engine) leave() error {
	return e.update(context.Background(), func(t *txn) error {
		t.RemoveNode(e.member.Node().ID)
		if e.member.PublicURL(t.Tx) != "" {
			return nil
		}
		for _, active := range t.ActiveRuns() {
			if active.Status != run.Queued || !e.mayStart(active) {
				continue
			}
			if r := t.Run(active.ID); r != nil {
				t.end(r, run.Cancelled, errStopping)
			}
		}
		return nil
	})
}
