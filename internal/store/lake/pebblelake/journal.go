package pebblelake

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/schemas"
)

// outputBytes start an encoded entry. The rest is mostly the same throughout
// a batch, so a journal leaves it out where it repeats.
const outputBytes = len(schemas.Hash{})

func appendJournal(journal []byte, updates []lake.Update) []byte {
	var entry, last []byte
	for i := range updates {
		entry = lake.AppendEntry(entry[:0], &updates[i].Entry)
		written := entry
		if i > 0 && bytes.Equal(entry[outputBytes:], last[outputBytes:]) {
			written = entry[:outputBytes]
		}
		journal = appendSized(appendSized(journal, updates[i].ID), written)
		entry, last = last, entry
	}
	return journal
}

func readJournal(journal []byte, yield func(id []byte, entry *lake.Entry) error) (err error) {
	var entry lake.Entry
	for len(journal) > 0 {
		var id, encoded []byte
		if id, journal, err = cutSized(journal); err != nil {
			return err
		}
		if encoded, journal, err = cutSized(journal); err != nil {
			return err
		}
		if len(encoded) == outputBytes {
			entry.Output = schemas.Hash(encoded)
		} else if err := lake.DecodeEntry(encoded, &entry); err != nil {
			return err
		}
		if err := yield(id, &entry); err != nil {
			return err
		}
	}
	return nil
}

// foldJournal files a stream's marked entries that were never recorded.
func (l *Lake) foldJournal(stream string) error {
	journals, err := newCursor(l.db, prefix(kindJournal, stream))
	if err != nil {
		return err
	}
	defer journals.close()
	return each(journals, nil, func(number []byte) error {
		batch := l.db.NewBatch()
		defer batch.Close()
		err := l.foldMark(batch, stream, binary.BigEndian.Uint64(number), journals.value())
		if err := errors.Join(err, batch.Delete(journals.iter.Key(), nil)); err != nil {
			return err
		}
		return batch.Commit(pebble.Sync)
	})
}

func (l *Lake) foldMark(batch *pebble.Batch, stream string, mark uint64, journal []byte) error {
	entries, err := newCursor(l.db, prefix(kindEntry, stream))
	if err != nil {
		return err
	}
	defer entries.close()
	filer := newFiler(stream)
	return readJournal(journal, func(id []byte, marked *lake.Entry) error {
		var stored lake.Entry
		var written uint64
		entries.rewind()
		value, err := entries.find(id)
		if value != nil {
			written, err = decodeStoredEntry(value, &stored)
		}
		if err != nil || written >= mark {
			return err
		}
		marked.Filing = stored.Filing
		return filer.file(batch, string(id), marked, mark)
	})
}
