package clicklake

import (
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/waybill/waybill/internal/store/lake"
)

type ledger struct {
	engine *engine
	writer writer

	// mu keeps to one write at a time, since a publish voids other claims.
	mu     sync.Mutex
	closed bool
}

// Ledger implements lake.Lake.
func (l *Lake) Ledger(ctx context.Context, stream string) (lake.Ledger, error) {
	w := writer{pg: l.pg}
	err := l.pg.QueryRowContext(ctx, `INSERT INTO lake_owners AS o (kind, name) VALUES ('stream', $1)
		ON CONFLICT (kind, name) DO UPDATE SET fence = o.fence + 1, `+voidClaims("0")+`
		RETURNING id, fence`, []byte(stream)).Scan(&w.owner, &w.fence)
	if err != nil {
		return nil, inPostgres(err)
	}
	return &ledger{engine: l.engine, writer: w}, nil
}

// Mark is Record: a mark is an entry like any other, and shows at once.
func (l *ledger) Mark(ctx context.Context, updates []lake.Update) error {
	return l.Record(ctx, updates)
}

func (l *ledger) Record(ctx context.Context, updates []lake.Update) error {
	n := len(updates)
	if n == 0 {
		return nil
	}
	// The row after the last is the receipt.
	ids, entries, unsettled, failedAt := make([]string, n+1), make([][]byte, n+1), make([]bool, n+1), make([]int64, n+1)
	owners := append(slices.Repeat([]uint64{l.writer.owner}, n), receiptsOf(l.writer.owner))
	entries[n] = []byte{}
	var encoded []byte
	for i := range updates {
		entry, start := &updates[i].Entry, len(encoded)
		encoded = lake.AppendEntry(encoded, entry)
		ids[i], entries[i], unsettled[i], failedAt[i] = updates[i].ID, encoded[start:], entry.Unsettled(), entry.FailedAt
	}
	return l.write(ctx, write{rows: int64(n), receipts: 1}, func(tick uint64) error {
		return l.engine.insert(ctx, "lake_entries",
			column{"owner", "UInt64", owners},
			column{"tick", "UInt64", slices.Repeat([]uint64{tick}, n+1)},
			column{"id", "String", ids},
			column{"unsettled", "Bool", unsettled},
			column{"failed_at", "Int64", failedAt},
			column{"entry", "String", entries})
	})
}

func (l *ledger) Advance(ctx context.Context, stream lake.Stream) error {
	stream.Writes = 0
	state, err := json.Marshal(stream)
	if err != nil {
		return err
	}
	return l.write(ctx, write{state: string(state)}, func(uint64) error { return nil })
}

// write claims a tick even with no rows to insert, so that a publish which
// reaches PostgreSQL after its caller gave up cannot undo a later one.
func (l *ledger) write(ctx context.Context, w write, insert func(tick uint64) error) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return lake.ErrSuperseded
	}
	if w.tick, err = l.writer.claim(ctx); err != nil {
		return err
	}
	if err := insert(w.tick); err != nil {
		return err
	}
	return l.writer.publish(ctx, w)
}

func (l *ledger) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	return nil
}
