package warehouse

import (
	"sync"
	"time"
)

// What a zero in a destination's Options means.
const (
	DefaultTimeout     = 30 * time.Second
	DefaultConcurrency = 4
)

// Pool opens a driver's connection pool when it is first needed, and again
// after Close.
type Pool[T any] struct {
	Open func() (T, error)
	Shut func(T)

	mu      sync.Mutex
	pool    *T
	users   int
	closing bool
}

// Acquire returns the pool, which stays open until Release.
func (p *Pool[T]) Acquire() (T, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pool == nil {
		pool, err := p.Open()
		if err != nil {
			return pool, err
		}
		p.pool = &pool
	}
	p.users++
	return *p.pool, nil
}

// Release ends a successful Acquire.
func (p *Pool[T]) Release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.users--
	p.settle()
}

// Close shuts the pool as soon as nobody is using it.
func (p *Pool[T]) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closing = p.pool != nil
	p.settle()
}

func (p *Pool[T]) settle() {
	if p.closing && p.users == 0 {
		p.Shut(*p.pool)
		p.pool, p.closing = nil, false
	}
}
