package pipeline

import (
	"context"

	"github.com/waybill/waybill/internal/config"
)

// Config returns the config in force.
func (e *Engine) Config() *config.Config { return e.setup.Load().Config }

// Reload puts a config in force for the runs that start from now on. If it
// fails, the old one stays.
func (e *Engine) Reload(ctx context.Context, c *config.Config) error {
	old := e.setup.Load()
	s, err := e.kit.Build(c, old)
	if err != nil {
		return err
	}
	if e.serving() {
		if err := e.update(ctx, func(t *txn) error { t.Setup = s; return t.planSchedules() }); err != nil {
			return err
		}
	}
	e.setup.Store(s)
	old.CloseUnlessIn(s)
	return nil
}
