package pipeline

import (
	"context"
	"errors"
	"sync"
	"time"
)

// commandPatience is how long a command bears with a store that takes no updates.
const commandPatience = 10 * time.Second

// trouble is the updates that have failed since the last that did not.
type trouble struct {
	mu          sync.Mutex
	first, last time.Time
	err         error
}

func (t *trouble) note(err error, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.last = now; t.err == nil {
		t.first = t.last
	}
	t.err = err
}

// lasting returns the last error once they have gone on for commandPatience.
func (t *trouble) lasting() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.last.Sub(t.first) < commandPatience {
		return nil
	}
	return t.err
}

// complain logs a failure of the engine's own work, which is tried again later.
// An outage makes the same one fail every second, so each is logged now and then.
func (e *Engine) complain(what string, err error) {
	if err == nil || errors.Is(err, context.Canceled) {
		return
	}
	e.mu.Lock()
	now := e.now()
	fresh := now.Sub(e.complaints[what]) > 10*time.Second
	if fresh {
		e.complaints[what] = now
	}
	e.mu.Unlock()
	if fresh {
		e.log.Error(what, "error", e.Config().Redact(err.Error()))
	}
}
