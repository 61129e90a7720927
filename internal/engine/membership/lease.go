package membership

import (
	"context"
	"errors"
	"time"

	"github.com/waybill/waybill/internal/run"
)

// The lease is how long a silent node keeps its work. A node renews it ten
// times in that span, and drops its work by itself after six of them have
// failed, so that its requests have ended before anybody else may start.
const defaultLease = 20 * time.Second

// ErrLeaseLost is why the context of a node that was given up ends.
var ErrLeaseLost = run.Errorf(run.BlameWaybill, run.CodeInterrupted, "this node lost touch with the control store, and another takes over")

func (m *Member) heartbeat() time.Duration { return m.options.Lease / 10 }
func (m *Member) patience() time.Duration  { return 6 * m.heartbeat() }

// EveryHeartbeat calls beat until ctx ends. A folder's owner has no heartbeat,
// and returns at once.
func (m *Member) EveryHeartbeat(ctx context.Context, beat func()) {
	for m.options.Shared {
		select {
		case <-m.options.Clock.After(m.heartbeat()):
			beat()
		case <-ctx.Done():
			return
		}
	}
}

// Renew renews the lease. If it is lost, the node has ended, and must join again.
func (m *Member) Renew(ctx context.Context) (lost bool, err error) {
	self, asked := m.Node(), m.options.Clock.Now()
	if errors.Is(context.Cause(self.Context), ErrLeaseLost) {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, m.patience()/2)
	defer cancel()
	held, err := m.options.Control.Renew(ctx, self.ID, asked.Add(m.options.Lease))
	if err != nil {
		return false, err
	}
	if held {
		self.watchdog.Reset(m.options.Clock.Until(asked.Add(m.patience())))
	} else {
		self.End(ErrLeaseLost)
	}
	return !held, nil
}
