package pebblelake

import (
	"encoding/binary"

	"github.com/cockroachdb/pebble/v2"

	"github.com/waybill/waybill/internal/store/lake"
)

// filer writes a stream's entries and keeps its index of unsettled ones.
type filer struct {
	entries, unsettled []byte // prefixes
	key, value         []byte
}

func newFiler(stream string) filer {
	return filer{entries: prefix(kindEntry, stream), unsettled: prefix(kindUnsettled, stream)}
}

// slot says where an entry stands in the index: 0 for nowhere.
func slot(e *lake.Entry) int64 {
	if !e.Unsettled() {
		return 0
	}
	return e.FailedAt + 1
}

func (f *filer) file(batch *pebble.Batch, id string, e *lake.Entry, write uint64) error {
	was, now := e.Filing.Slot, slot(e)
	if was != now && was != 0 {
		if err := batch.Delete(f.indexKey(was, id), nil); err != nil {
			return err
		}
	}
	if was != now && now != 0 {
		if err := batch.Set(f.indexKey(now, id), nil, nil); err != nil {
			return err
		}
	}
	f.key = append(append(f.key[:0], f.entries...), id...)
	f.value = lake.AppendEntry(binary.AppendUvarint(f.value[:0], write), e)
	return batch.Set(f.key, f.value, nil)
}

func (f *filer) indexKey(slot int64, id string) []byte {
	f.key = append(binary.BigEndian.AppendUint64(append(f.key[:0], f.unsettled...), uint64(slot-1)), id...)
	return f.key
}

// decodeStoredEntry also returns the number of the write that stored it.
func decodeStoredEntry(value []byte, e *lake.Entry) (write uint64, err error) {
	write, n := binary.Uvarint(value)
	if n <= 0 {
		return 0, lake.ErrCorrupt
	}
	err = lake.DecodeEntry(value[n:], e)
	e.Filing.Slot = slot(e)
	return write, err
}
