package control

import (
	"encoding/json"
	"sync"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/schemas"
)

// decoded has the docs of the last reads of whole tables, by their hash. Few
// of thousands change between two scrapes, and decoding them is most of one's time.
type decoded struct {
	subjects memo[Subject]
	counts   memo[Counts]
}

type memo[T any] struct {
	mu     sync.Mutex
	byKind map[run.Kind]map[schemas.Hash]*T
}

// docs is like the function, for a query of all rows of one kind. Each result
// is a shallow copy.
func (m *memo[T]) docs(t *Tx, kind run.Kind, query string, args ...any) []*T {
	stored := values[[]byte](t, query, args...)
	m.mu.Lock()
	defer m.mu.Unlock()
	all, next := make([]*T, len(stored)), make(map[schemas.Hash]*T, len(stored))
	for i, doc := range stored {
		sum := schemas.Sum(doc)
		known := m.byKind[kind][sum]
		if known == nil {
			known = new(T)
			if err := json.Unmarshal(doc, known); err != nil {
				t.fail(err)
				return nil
			}
		}
		all[i], next[sum] = new(*known), known
	}
	if m.byKind == nil {
		m.byKind = map[run.Kind]map[schemas.Hash]*T{}
	}
	m.byKind[kind] = next
	return all
}
