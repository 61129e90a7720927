package membership

import (
	"context"
	"errors"

	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/store/lake"
)

// Lake returns the lake that the member's work must go through.
func (m *Member) Lake() lake.Lake {
	if !m.options.Shared {
		return m.options.Lake
	}
	return fencedLake{m.options.Lake, m}
}

// fencedLake ties the lake's fences to the node's lease. The lake lets the
// writer win that came last, and a node that wakes from a pause may come after
// its successor. So a writer looks at its lease once it is open: if that still
// holds, any successor opens later. A successor that such a node did displace
// is interrupted, and runs again.
type fencedLake struct {
	lake.Lake
	member *Member
}

func (l fencedLake) Stage(ctx context.Context, dataset string) (lake.Stage, error) {
	stage, err := l.Lake.Stage(ctx, dataset)
	if err != nil {
		return nil, err
	}
	if err := l.member.checkLease(ctx); err != nil {
		return nil, errors.Join(err, stage.Close())
	}
	return stage, nil
}

func (l fencedLake) Ledger(ctx context.Context, stream string) (lake.Ledger, error) {
	ledger, err := l.Lake.Ledger(ctx, stream)
	if err != nil {
		return nil, err
	}
	if err := l.member.checkLease(ctx); err != nil {
		return nil, errors.Join(err, ledger.Close())
	}
	return ledger, nil
}

func (m *Member) checkLease(ctx context.Context) error {
	self, held := m.Node(), false
	if err := m.options.Control.View(ctx, func(tx *control.Tx) error { held = Holds(tx, self.ID); return nil }); err != nil {
		return err
	}
	if !held {
		return ErrLeaseLost
	}
	return context.Cause(ctx) // Not nil if the work was begun before the node joined again.
}
