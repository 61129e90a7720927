package pebblelake

import (
	"context"
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

// holders are the open things of some kind, each with a channel that closes with it.
type holders[T comparable] struct {
	mu   sync.Mutex
	open map[T]chan struct{}
}

// add makes a holder under the lock, so that no wait misses one that exists.
func (h *holders[T]) add(create func() T) T {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.open == nil {
		h.open = map[T]chan struct{}{}
	}
	holder := create()
	h.open[holder] = make(chan struct{})
	return holder
}

func (h *holders[T]) remove(holder T) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if closed := h.open[holder]; closed != nil {
		close(closed)
		delete(h.open, holder)
	}
}

func (h *holders[T]) each(visit func(T, <-chan struct{})) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for holder, closed := range h.open {
		visit(holder, closed)
	}
}

// wait returns once those that are open now, and match, have been closed.
func (h *holders[T]) wait(ctx context.Context, match func(T) bool) error {
	var awaited []<-chan struct{}
	h.each(func(holder T, closed <-chan struct{}) {
		if match(holder) {
			awaited = append(awaited, closed)
		}
	})
	for _, closed := range awaited {
		select {
		case <-closed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (l *Lake) newSnapshot() *pebble.Snapshot { return l.snapshots.add(l.db.NewSnapshot) }

func (l *Lake) closeSnapshot(snapshot *pebble.Snapshot) error {
	defer l.snapshots.remove(snapshot)
	return snapshot.Close()
}
