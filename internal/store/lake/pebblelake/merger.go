package pebblelake

import (
	"bytes"
	"io"
	"slices"

	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/schemas"
)

// mergeBytes is shared out among the runs' read buffers.
const mergeBytes = 24 << 20

// merger reads sorted runs as one sequence with a single winner for each ID.
type merger struct {
	heap   []*runReader // a min-heap by ID
	winner winner
}

// winner is the best of the rows that share an ID.
type winner struct {
	id              []byte
	hash            schemas.Hash
	deleted, failed bool
	clash           bool // another row of the same rank differs
	rank            lake.Rank
	line            int

	from   *window
	at     int64
	length int
}

// data is valid until the next winner's is read.
func (w *winner) data() ([]byte, error) { return w.from.read(w.at, w.length) }

func newMerger(source io.ReaderAt, runs []run) (*merger, error) {
	size := min(max(mergeBytes/(2*len(runs)), 4<<10), 64<<10)
	m := new(merger)
	for _, r := range runs {
		reader := &runReader{
			heads:    window{source: source, size: size, end: r.data},
			data:     window{source: source, size: size, end: r.end},
			nextHead: r.heads,
			dataAt:   r.data,
		}
		if ok, err := reader.advance(); err != nil {
			return nil, err
		} else if ok {
			m.heap = append(m.heap, reader)
		}
	}
	slices.SortFunc(m.heap, func(a, b *runReader) int { return bytes.Compare(a.id, b.id) })
	return m, nil
}

// next returns the next ID's winner, valid until the call after, or nil.
func (m *merger) next() (*winner, error) {
	if len(m.heap) == 0 {
		return nil, nil
	}
	w := &m.winner
	w.id = append(w.id[:0], m.heap[0].id...)
	for first := true; first || len(m.heap) > 0 && bytes.Equal(m.heap[0].id, w.id); first = false {
		w.consider(m.heap[0], first)
		ok, err := m.heap[0].advance()
		if err != nil {
			return nil, err
		}
		if last := len(m.heap) - 1; !ok {
			m.heap[0], m.heap = m.heap[last], m.heap[:last]
		}
		m.siftDown()
	}
	return w, nil
}

func (w *winner) consider(r *runReader, first bool) {
	h := r.header
	rank := lake.Rank{
		Whole: int64(le.Uint64(h[atRank:])),
		Nanos: int32(le.Uint32(h[atRank+8:])),
		Part:  int32(le.Uint32(h[atRank+12:])),
	}
	hash, deleted, failed, line := schemas.Hash(h[atHash:]), h[atFlags] != 0, h[atFlags+1] != 0, int(le.Uint64(h[atLine:]))
	switch {
	case first || rank.Compare(w.rank) > 0:
		w.hash, w.deleted, w.failed, w.clash, w.rank, w.line = hash, deleted, failed, false, rank, line
		w.from, w.at, w.length = &r.data, r.dataAt, r.dataLength
	case rank == w.rank:
		w.failed = w.failed || failed
		w.clash = w.clash || hash != w.hash || deleted != w.deleted
		w.line = max(w.line, line)
	}
}

func (m *merger) siftDown() {
	h := m.heap
	for at := 0; ; {
		child := 2*at + 1
		if child >= len(h) {
			return
		}
		if child+1 < len(h) && h[child+1].before(h[child]) {
			child++
		}
		if !h[child].before(h[at]) {
			return
		}
		h[at], h[child], at = h[child], h[at], child
	}
}

// runReader stands on one row of a run.
type runReader struct {
	lead        uint64
	header, id  []byte
	dataAt      int64
	dataLength  int
	nextHead    int64
	heads, data window
}

func (r *runReader) before(other *runReader) bool {
	if r.lead != other.lead {
		return r.lead < other.lead
	}
	return bytes.Compare(r.id, other.id) < 0
}

func (r *runReader) advance() (bool, error) {
	if r.nextHead == r.heads.end {
		return false, nil
	}
	row, err := r.heads.read(r.nextHead, rowHeader)
	if err == nil {
		row, err = r.heads.read(r.nextHead, rowHeader+int(le.Uint16(row[atIDLength:])))
	}
	if err != nil {
		return false, err
	}
	r.nextHead += int64(len(row))
	r.header, r.id, r.lead = row[:rowHeader], row[rowHeader:], lead(row[rowHeader:])
	r.dataAt += int64(r.dataLength)
	r.dataLength = int(le.Uint32(row[atDataLength:]))
	return true, nil
}

// window buffers reads that move forward through a part of a file.
type window struct {
	source     io.ReaderAt
	size       int
	start, end int64
	buffered   []byte
}

func (w *window) read(at int64, length int) ([]byte, error) {
	if offset := at - w.start; offset >= 0 && offset+int64(length) <= int64(len(w.buffered)) {
		return w.buffered[offset:][:length], nil
	}
	if length > w.size { // Not kept: every run would come to hold its largest row.
		large := make([]byte, length)
		return large, w.fill(large, at)
	}
	n := int(min(int64(w.size), w.end-at))
	w.start, w.buffered = at, slices.Grow(w.buffered[:0], n)[:n]
	return w.buffered[:length], w.fill(w.buffered, at)
}

func (w *window) fill(buffer []byte, at int64) error {
	if n, err := w.source.ReadAt(buffer, at); n < len(buffer) {
		return err
	}
	return nil
}
