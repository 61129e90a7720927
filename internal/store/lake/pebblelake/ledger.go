package pebblelake

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/waybill/waybill/internal/store/lake"
)

// ledger writes each entry under its own key once, with its outcome. A Mark
// is a single journal value, deleted when its last entry is recorded. If that
// never happens, foldJournal files the entries that were not: writes are
// numbered, so it can tell them from those recorded after the mark.
type ledger struct {
	lake *Lake
	name string

	mu      sync.Mutex
	closed  bool
	writes  uint64
	pending map[uint64]int // unrecorded entries, by the write number of their mark
	filer   filer
}

// scratch is the buffers of one write, which the lake's ledgers share.
type scratch struct {
	*pebble.Batch
	journal []byte
}

// Ledger implements lake.Lake.
func (l *Lake) Ledger(_ context.Context, stream string) (lake.Ledger, error) {
	l.ledgerMu.Lock()
	defer l.ledgerMu.Unlock()
	if earlier := l.ledgers[stream]; earlier != nil {
		if err := earlier.Close(); err != nil {
			return nil, err
		}
	}
	state, err := readStream(l.db, stream)
	if err != nil {
		return nil, err
	}
	l.ledgers[stream] = &ledger{lake: l, name: stream, writes: state.Writes, pending: map[uint64]int{}, filer: newFiler(stream)}
	return l.ledgers[stream], nil
}

// write commits what fill puts in a batch as the ledger's next write. It waits
// for the disk outside the lock, so that a Mark and a Record can share a sync.
func (l *ledger) write(fill func(*scratch) error) error {
	if err := l.apply(fill); err != nil {
		return err
	}
	return l.lake.db.LogData(nil, pebble.Sync)
}

func (l *ledger) apply(fill func(*scratch) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return lake.ErrSuperseded
	}
	if err := l.lake.checkRoom(); err != nil {
		return err
	}
	l.writes++
	batch, ok := l.lake.scratches.Get().(*scratch)
	if !ok {
		batch = &scratch{Batch: l.lake.db.NewBatch(pebble.WithMaxRetainedSizeBytes(4 << 20))}
	}
	defer l.lake.scratches.Put(batch)
	defer batch.Reset()
	if err := errors.Join(fill(batch), batch.Set(prefix(kindWrites, l.name), strconv.AppendUint(nil, l.writes, 10), nil)); err != nil {
		return err
	}
	return batch.Commit(pebble.NoSync)
}

func (l *ledger) Mark(_ context.Context, updates []lake.Update) error {
	if len(updates) == 0 {
		return nil
	}
	return l.write(func(batch *scratch) error {
		for i := range updates {
			updates[i].Entry.Filing.Mark = l.writes
		}
		batch.journal = appendJournal(batch.journal[:0], updates)
		l.pending[l.writes] = len(updates)
		return batch.Set(numbered(prefix(kindJournal, l.name), l.writes), batch.journal, nil)
	})
}

func (l *ledger) Record(_ context.Context, updates []lake.Update) error {
	if len(updates) == 0 {
		return nil
	}
	return l.write(func(batch *scratch) error {
		for i := range updates {
			u := &updates[i]
			if err := l.filer.file(batch.Batch, u.ID, &u.Entry, l.writes); err != nil {
				return err
			}
			mark := u.Entry.Filing.Mark
			if left := l.pending[mark]; left > 1 {
				l.pending[mark]--
			} else if left == 1 {
				delete(l.pending, mark)
				if err := batch.Delete(numbered(prefix(kindJournal, l.name), mark), nil); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (l *ledger) Advance(_ context.Context, stream lake.Stream) error {
	stream.Writes = 0
	state, err := json.Marshal(stream)
	if err != nil {
		return err
	}
	return l.write(func(batch *scratch) error { return batch.Set(prefix(kindStream, l.name), state, nil) })
}

// Close can be called again, and then finishes what it could not.
func (l *ledger) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if len(l.pending) == 0 {
		return nil
	}
	if err := l.lake.foldJournal(l.name); err != nil {
		return err
	}
	clear(l.pending)
	return nil
}
