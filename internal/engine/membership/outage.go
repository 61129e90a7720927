package membership

import (
	"context"
	"errors"
	"time"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
)

// remoteLake is a lake in databases that may be out of reach for a while.
type remoteLake interface {
	Ping(context.Context) error
	// Unreachable reports whether an error is of a lost or refused connection.
	Unreachable(error) bool
}

// AsOutage turns a failure that is no fault of the run's into an interruption,
// after which the run is queued again.
func (m *Member) AsOutage(failure error) error {
	if !m.options.Shared || failure == nil {
		return failure
	}
	if errors.Is(failure, lake.ErrSuperseded) {
		return run.Errorf(run.BlameWaybill, run.CodeInterrupted, "a node that woke from a pause got in the way; nothing is lost")
	}
	if _, blamed := errors.AsType[*run.Error](failure); blamed || m.remote == nil || !m.remote.Unreachable(failure) {
		return failure
	}
	m.outageAt.Store(new(m.options.Clock.Now()))
	return run.Errorf(run.BlameWaybill, run.CodeInterrupted, "a database of the cluster went out of reach: %v", failure)
}

// LakeIsBack ends an outage once the lake answers. Until then a server starts
// no runs, each of which would only be interrupted and raise an alert.
func (m *Member) LakeIsBack(ctx context.Context) bool {
	seen := m.outageAt.Load()
	if seen == nil || !m.Serves() {
		return true
	}
	if m.options.Clock.Now().Sub(*seen) < time.Second/2 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if m.remote.Ping(ctx) != nil {
		m.outageAt.Store(new(m.options.Clock.Now()))
		return false
	}
	return m.outageAt.CompareAndSwap(seen, nil)
}

// WaitsForLake reports whether the member is a server in an outage.
func (m *Member) WaitsForLake() bool { return m.Serves() && m.outageAt.Load() != nil }
