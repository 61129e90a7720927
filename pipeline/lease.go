package pipeline

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// The lease is how long a silent node keeps its work. A node renews it ten
// times in that span, and drops its work by itself after six of them have
// failed, so that its requests have ended before anybody else may start.
const defaultLease = 20 * time.Second

func (e *Engine) lease() time.Duration     { return cmp.Or(e.options.Lease, defaultLease) }
func (e *Engine) heartbeat() time.Duration { return e.lease() / 10 }
func (e *Engine) patience() time.Duration  { return 6 * e.heartbeat() }

// everyHeartbeat calls beat until ctx ends.
func (e *Engine) everyHeartbeat(ctx context.Context, what string, beat func(context.Context) error) {
	for {
		select {
		case <-e.clock.After(e.heartbeat()):
			e.complain(what, beat(ctx))
		case <-ctx.Done():
			return
		}
	}
}

// renew renews the lease, or joins again if it is lost.
func (e *Engine) renew(ctx context.Context) error {
	self, asked := e.node.Load(), e.now()
	if !errors.Is(context.Cause(self.ctx), errLeaseLost) {
		beat, cancel := context.WithTimeout(ctx, e.patience()/2)
		defer cancel()
		held, err := e.options.Control.Renew(beat, self.id, asked.Add(e.lease()))
		if err != nil {
			return err
		}
		if held {
			self.watchdog.Reset(asked.Add(e.patience()).Sub(e.now()))
			return nil
		}
		self.end(errLeaseLost)
	}
	if e.isDraining() {
		return nil
	}
	if err := e.join(ctx); err != nil {
		return err
	}
	e.log.Warn("this node was out of touch for too long; it has dropped its work and joined again")
	e.nudge()
	return nil
}
