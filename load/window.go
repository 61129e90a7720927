package load

import (
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/internal/store/lake"
)

// window is the records that one write to the ledger marks. The slices of
// updates, records, held and sizes run in step.
type window struct {
	updates []lake.Update
	records []destinations.Record
	held    []bool // whether the destination may have had the record before
	sizes   []int  // of each record's part of data
	data    []byte
	batches []batch
	// cost is what its records count for in the budget, and peak the most that they ever did.
	cost, peak int

	unsent  atomic.Int64 // batches
	release func()
}

// batch is the records of one request: a span of a window.
type batch struct {
	*window
	from, to int
	id       uuid.UUID
	single   bool
}

// recordCost is the memory of a record's entry, on its way to the ledger twice.
const recordCost = 512

// costOf counts a record's text twice: in its window, and in its request.
func costOf(id, data []byte) int { return recordCost + 2*(len(id)+len(data)) }

// fill is how much a window held.
type fill struct{ records, bytes, cost int }

func newWindow(like fill) *window {
	n := like.records
	return &window{
		updates: make([]lake.Update, 0, n), records: make([]destinations.Record, 0, n), held: make([]bool, 0, n), sizes: make([]int, 0, n),
		data: make([]byte, 0, like.bytes+like.bytes/32), peak: like.cost,
	}
}

// seal points the records at their data. Before, they would keep alive every
// array that it has outgrown.
func (w *window) seal() fill {
	data := w.data
	for i, n := range w.sizes {
		w.records[i].Data, data = data[:n:n], data[n:]
	}
	w.unsent.Store(int64(len(w.batches)))
	return fill{len(w.records), len(w.data), w.cost}
}

// done releases the window once its last batch is recorded.
func (w *window) done() {
	if w.unsent.Add(-1) == 0 {
		clear(w.records)
		w.updates, w.records, w.held, w.sizes, w.data, w.batches = w.updates[:0], w.records[:0], w.held[:0], w.sizes[:0], w.data[:0], w.batches[:0]
		w.cost, w.peak = 0, max(w.peak, w.cost)
		w.release()
	}
}
