package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/store/lake"
)

// fencedLake ties the lake's fences to the node's lease. The lake lets the
// writer win that came last, and a node that wakes from a pause may come after
// its successor. So a writer looks at its lease once it is open: if that still
// holds, any successor opens later. A successor that such a node did displace
// is interrupted, and runs again.
type fencedLake struct {
	lake.Lake
	engine *Engine
}

func (l fencedLake) Stage(ctx context.Context, dataset string) (lake.Stage, error) {
	stage, err := l.Lake.Stage(ctx, dataset)
	if err != nil {
		return nil, err
	}
	if err := l.engine.checkLease(ctx); err != nil {
		return nil, errors.Join(err, stage.Close())
	}
	return stage, nil
}

func (l fencedLake) Ledger(ctx context.Context, stream string) (lake.Ledger, error) {
	ledger, err := l.Lake.Ledger(ctx, stream)
	if err != nil {
		return nil, err
	}
	if err := l.engine.checkLease(ctx); err != nil {
		return nil, errors.Join(err, ledger.Close())
	}
	return ledger, nil
}

func (e *Engine) checkLease(ctx context.Context) error {
	self, held := e.node.Load(), false
	if err := e.view(ctx, func(tx *control.Tx) { held = (&txn{Tx: tx}).holdsLease(self.id) }); err != nil {
		return err
	}
	if !held {
		return errLeaseLost
	}
	return context.Cause(ctx) // Not nil if the work was begun before the node joined again.
}

// remoteLake is a lake in databases that may be out of reach for a while.
type remoteLake interface {
	Ping(context.Context) error
	// Unreachable reports whether an error is of a lost or refused connection.
	Unreachable(error) bool
}

// asOutage turns a failure that is no fault of the run's into an interruption,
// after which the run is queued again.
func (e *Engine) asOutage(failure error) error {
	if !e.options.Shared || failure == nil {
		return failure
	}
	if errors.Is(failure, lake.ErrSuperseded) {
		return run.Errorf(run.BlameWaybill, run.CodeInterrupted, "a node that woke from a pause got in the way; nothing is lost")
	}
	if _, blamed := errors.AsType[*run.Error](failure); blamed || e.remote == nil || !e.remote.Unreachable(failure) {
		return failure
	}
	e.outageAt.Store(new(e.now()))
	return run.Errorf(run.BlameWaybill, run.CodeInterrupted, "a database of the cluster went out of reach: %v", failure)
}

// lakeIsBack ends an outage once the lake answers. Until then a server starts
// no runs, each of which would only be interrupted and raise an alert.
func (e *Engine) lakeIsBack(ctx context.Context) bool {
	seen := e.outageAt.Load()
	if seen == nil || !e.serving() {
		return true
	}
	if e.now().Sub(*seen) < time.Second/2 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if e.remote.Ping(ctx) != nil {
		e.outageAt.Store(new(e.now()))
		return false
	}
	return e.outageAt.CompareAndSwap(seen, nil)
}
