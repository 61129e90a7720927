package pebblelake

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/schemas"
)

// A key is its kind, a dataset's or stream's name after its length, and then
// what stands left of the arrow. Numbers in keys are big-endian.
const (
	kindBody      = 'b' // ID → deleted, data
	kindChanges   = 'c' // Seq → the IDs that commit changed, if they are few
	kindDataset   = 'd' // → storedDataset as JSON
	kindFormat    = 'f' // no name → lake.Format as JSON
	kindHead      = 'h' // ID → hash, deleted, Seq; apart, so that a diff reads no data
	kindJournal   = 'j' // write number → the IDs and entries of one Mark
	kindEntry     = 'l' // ID → write number, entry
	kindStream    = 's' // → lake.Stream as JSON
	kindUnsettled = 'u' // FailedAt, ID → nothing
	kindWrites    = 'w' // → the ledger's last write number as JSON
)

// prefix has no spare capacity, so appending to it makes a copy.
func prefix(kind byte, name string) []byte {
	return slices.Clip(append(binary.AppendUvarint([]byte{kind}, uint64(len(name))), name...))
}

func numbered(prefix []byte, n uint64) []byte {
	return binary.BigEndian.AppendUint64(slices.Clip(prefix), n)
}

// after returns the first key that does not start with the prefix. Names are
// UTF-8, so the last byte is never 0xff.
func after(prefix []byte) []byte {
	end := slices.Clone(prefix)
	end[len(end)-1]++
	return end
}

// splitByKind ends Pebble's tables where the kind changes. A flush holds a
// journal, entries and a counter; as one table it would overlap every other
// flush, and a ledger written in order would be compacted over and over.
func splitByKind(start []byte) (pebble.SpanPolicy, []byte, error) {
	if len(start) == 0 {
		return pebble.SpanPolicy{}, []byte{kindBody}, nil
	}
	return pebble.SpanPolicy{}, after(start[:1]), nil
}

// head is what a diff needs to know of a stored record.
type head struct {
	hash    schemas.Hash
	deleted bool
	seq     uint64
}

func (h head) live() bool { return !h.deleted && h.hash != lake.ErasedHash }

func (h head) append(dst []byte) []byte {
	return binary.AppendUvarint(append(append(dst, h.hash[:]...), flag(h.deleted)), h.seq)
}

func decodeHead(value []byte) (head, error) {
	const fixed = len(schemas.Hash{}) + 1
	if len(value) <= fixed {
		return head{}, lake.ErrCorrupt
	}
	seq, _ := binary.Uvarint(value[fixed:])
	return head{hash: schemas.Hash(value), deleted: value[fixed-1] != 0, seq: seq}, nil
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// appendSized and cutSized pack several values into one.
func appendSized[T string | []byte](dst []byte, value T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(value))), value...)
}

func cutSized(packed []byte) (value, rest []byte, err error) {
	length, n := binary.Uvarint(packed)
	if n <= 0 || length > uint64(len(packed)-n) {
		return nil, nil, lake.ErrCorrupt
	}
	return packed[n : n+int(length)], packed[n+int(length):], nil
}

// cursor reads the keys under one prefix. A failure makes it look exhausted,
// so err must be checked before anything is concluded from that.
type cursor struct {
	iter   *pebble.Iterator
	prefix []byte
	key    []byte
	placed bool
}

func newCursor(r pebble.Reader, prefix []byte) (*cursor, error) {
	iter, err := r.NewIter(&pebble.IterOptions{LowerBound: prefix, UpperBound: after(prefix)})
	return &cursor{iter: iter, prefix: prefix}, err
}

func (c *cursor) id() []byte    { return c.iter.Key()[len(c.prefix):] }
func (c *cursor) value() []byte { return c.iter.Value() }
func (c *cursor) next() bool    { return c.iter.Next() }
func (c *cursor) err() error    { return c.iter.Error() }
func (c *cursor) close() error  { return c.iter.Close() }

// seek moves to the first ID at or after id, from anywhere.
func (c *cursor) seek(id []byte) bool {
	c.placed = true
	c.key = append(append(c.key[:0], c.prefix...), id...)
	return c.iter.SeekGE(c.key)
}

// find returns the value of id, or nil. It only moves forward: call rewind
// before asking for an ID below the last.
func (c *cursor) find(id []byte) ([]byte, error) {
	if !c.placed {
		c.seek(id)
	}
	// The next key is nearly always the one, and a step is cheaper than a seek.
	for stepped := false; c.iter.Valid(); stepped = true {
		switch order := bytes.Compare(c.id(), id); {
		case order == 0:
			return c.iter.ValueAndErr()
		case order > 0:
			return nil, nil
		case stepped:
			c.seek(id)
		default:
			c.next()
		}
	}
	return nil, c.err()
}

func (c *cursor) rewind() { c.placed = false }
