package load

import (
	"context"
	"encoding/binary"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/store/lake"
)

// A window is marked when it passes any of these, at the end of a batch.
const (
	windowRecords  = 8192
	windowRequests = 2048
	windowBytes    = 4 << 20
)

// envelopeBytes is the most that the inline envelope adds to a record's ID and data.
const envelopeBytes = len(`{"id":"","version":1798212000000000,"is_deleted":false,"data":},`)

// window is the records that one write to the ledger marks. The slices of
// updates, records and held run in step.
type window struct {
	updates []lake.Update
	records []destinations.Record
	held    []bool // whether the destination may have had the record before
	data    []byte
	batches []batch
	unsent  atomic.Int64   // batches
	spare   chan<- *window // where it goes to be used again
}

// batch is the records of one request: a span of a window.
type batch struct {
	*window
	from, to int
	id       uuid.UUID
	single   bool
}

// done hands the window back once its last batch is recorded.
func (w *window) done() {
	if w.unsent.Add(-1) == 0 {
		w.updates, w.records, w.held, w.data, w.batches = w.updates[:0], w.records[:0], w.held[:0], w.data[:0], w.batches[:0]
		select {
		case w.spare <- w:
		default:
		}
	}
}

// batching says which records may share a request.
type batching struct {
	records, bytes int
	config.Abilities

	// Of the open batch:
	count, size int
	single      bool
	failedAt    int64
}

func newBatching(d *config.Destination) batching {
	b := batching{records: d.MaxSizePerBatch, bytes: int(d.MaxBytesPerBatch), Abilities: d.Abilities()}
	if limit := d.MaxRecordsPerMinute; limit > 0 && !b.Singles {
		b.records = limit / ((limit + b.records - 1) / b.records) // Whole batches then fill a minute.
	}
	return b
}

// starts takes the next record, and reports whether it begins a batch. Records
// that failed at different times stay apart, so that a batch which is always
// refused does not take good records down with it.
func (b *batching) starts(c *lake.Candidate, v *verdict) bool {
	single, size := b.Singles || b.SingleDeletes && v.deleted, len(c.ID)+len(v.data)+envelopeBytes
	starts := b.count == 0 || single || b.single || b.count >= b.records || b.size+size > b.bytes || b.failedAt != c.Entry.FailedAt
	if starts {
		b.count, b.size, b.single, b.failedAt = 0, 0, single, c.Entry.FailedAt
	}
	b.count, b.size = b.count+1, b.size+size
	return starts
}

// marker gathers owed records into batches, and marks a window of them before
// the senders get it.
type marker struct {
	*session
	batching
	senders *senders
	window  *window
	spare   chan *window
	now     int64
}

func newMarker(s *session, senders *senders) *marker {
	m := &marker{session: s, batching: newBatching(s.destination()), senders: senders, spare: make(chan *window, 2)}
	m.openWindow()
	return m
}

func (m *marker) openWindow() {
	select {
	case m.window = <-m.spare:
	default:
		m.window = &window{spare: m.spare}
	}
}

func (m *marker) add(ctx context.Context, c *lake.Candidate, v *verdict) error {
	starts := m.starts(c, v)
	if w := m.window; starts && (len(w.updates) >= windowRecords || len(w.batches) >= windowRequests || len(w.data) >= windowBytes || m.Probe) {
		if err := m.flush(ctx); err != nil {
			return err
		}
	}
	w := m.window
	if starts {
		m.now = m.Clock.Now().UnixMicro()
	}
	id, entry := string(c.ID), m.mark(c.Entry, v, m.now)
	if starts {
		w.batches = append(w.batches, batch{window: w, from: len(w.updates), id: m.batchID(id, entry.Version, m.single), single: m.single})
	}
	open := &w.batches[len(w.batches)-1]
	open.to = len(w.updates) + 1
	entry.LoadID, entry.BatchID = m.ID, open.id

	w.data = append(w.data, v.data...)
	w.updates = append(w.updates, lake.Update{ID: id, Entry: entry})
	w.held = append(w.held, m.mayHold(&c.Entry))
	w.records = append(w.records, destinations.Record{ID: id, Version: entry.Version, IsDeleted: v.deleted, Data: w.data[len(w.data)-len(v.data) : len(w.data) : len(w.data)]})
	return nil
}

// unmarked reports whether a record was added and is not in the ledger.
func (m *marker) unmarked() bool { return len(m.window.updates) > 0 }

// flush marks the window and passes it on. A probe then gets errEnough.
func (m *marker) flush(ctx context.Context) error {
	w := m.window
	if len(w.updates) == 0 {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	lasting, cancel := outlast(ctx)
	defer cancel()
	if err := m.ledger.Mark(lasting, w.updates); err != nil {
		return err
	}
	m.senders.take(w)
	m.openWindow()
	if m.Probe {
		return errEnough
	}
	return nil
}

// keySpace is the namespace of records' idempotency keys. Receivers remember
// those keys, so neither it nor what is hashed may change.
var keySpace = uuid.MustParse("7b0e5f0c-6a54-4c7b-9d2e-57a1b111c0de")

// batchID returns a request's idempotency key. A lone record's is the same
// whenever that version is sent.
func (j *Job) batchID(record string, version int64, single bool) uuid.UUID {
	if !single {
		return uuid.New()
	}
	name := make([]byte, 0, 128)
	name = append(append(name, j.streamKey()...), 0)
	name = append(binary.BigEndian.AppendUint64(name, uint64(version)), record...)
	return uuid.NewSHA1(keySpace, name)
}
