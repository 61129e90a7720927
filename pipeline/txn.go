package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/waybill/waybill/internal/engine/setup"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
)

// storeTimeout bounds one transaction of the engine's own.
const storeTimeout = 30 * time.Second

// txn is an update of the control store under one config, at one time.
type txn struct {
	*control.Tx
	*setup.Setup
	engine *Engine
	now    time.Time
	// These are acted on once the update has committed.
	ended     []*control.Run
	cancelled []string
	hasWork   bool
}

// update runs work in a transaction that a cancelled caller cannot cut short,
// which would leave it unknown whether it committed.
func (e *Engine) update(ctx context.Context, work func(*txn) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	t := &txn{engine: e}
	var refusal error
	err := e.options.Control.Update(ctx, func(tx *control.Tx) error {
		t.Tx, t.Setup, t.now = tx, e.catchUp(tx), e.now()
		if refusal = work(t); refusal != nil {
			return refusal
		}
		for _, r := range t.ended {
			t.handOver(r)
		}
		return nil
	})
	if refusal == nil || !errors.Is(err, refusal) {
		e.trouble.note(err, e.now())
	}
	if err != nil {
		return err
	}
	for _, r := range t.ended {
		e.announce(&r.Run)
	}
	for _, id := range t.cancelled {
		e.callOff(id)
	}
	if t.hasWork || len(t.ended) > 0 {
		e.nudge()
	}
	return nil
}

func (e *Engine) view(ctx context.Context, work func(*control.Tx)) error {
	// A store that can be read and not written, as on a full disk, would keep a
	// command waiting for ever for runs that cannot end.
	if err := e.trouble.lasting(); err != nil && !e.serving() {
		return err
	}
	return e.options.Control.View(ctx, func(tx *control.Tx) error { work(tx); return nil })
}

func (e *Engine) announce(r *run.Run) {
	level, attributes := slog.LevelInfo, []any{"id", r.ID, "status", r.Status, "processed", r.Processed, "errored", r.Errored}
	if r.Kind == run.Load {
		attributes = append([]any{"stream", r.StreamID}, append(attributes, "loaded", r.Loaded)...)
	} else {
		attributes = append([]any{"dataset", r.DatasetID}, append(attributes, "new", r.Inserted, "updated", r.Updated, "deleted", r.Deleted)...)
	}
	if r.Error != nil {
		level, attributes = slog.LevelWarn, append(attributes, "error_code", r.Error.Code, "error", r.Error.Message)
	}
	if e.serving() { // A command prints its runs itself.
		e.log.Log(context.Background(), level, string(r.Kind)+" ended", attributes...)
	}
	if e.options.OnRunEnd != nil {
		e.options.OnRunEnd(r)
	}
}
