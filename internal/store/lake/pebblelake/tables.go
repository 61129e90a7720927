package pebblelake

import (
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// tableBytes bounds a table, so that compactions come in small steps.
const tableBytes = 32 << 20

// tables writes sorted tables for ingestion: the bodies of batches, or all
// else. Keys of one kind must come together and in order.
type tables struct {
	stage  *stage
	bodies bool

	open  *sstable.Writer
	kind  byte
	paths []string
}

func (t *tables) write(batch *pebble.Batch) error {
	if t.open != nil && t.open.Raw().EstimatedSize() > tableBytes {
		if err := t.finish(); err != nil {
			return err
		}
	}
	for reader := batch.Reader(); ; {
		operation, key, value, ok, err := reader.Next()
		if !ok {
			return err
		}
		if (key[0] == kindBody) != t.bodies {
			continue
		}
		if t.open == nil || t.kind != key[0] {
			if err := t.begin(key[0]); err != nil {
				return err
			}
		}
		if operation == pebble.InternalKeyKindDelete {
			err = t.open.Delete(key)
		} else {
			err = t.open.Set(key, value)
		}
		if err != nil {
			return err
		}
	}
}

func (t *tables) begin(kind byte) error {
	if err := t.finish(); err != nil {
		return err
	}
	file, path, err := t.stage.createFile()
	if err != nil {
		return err
	}
	file = vfs.NewSyncingFile(file, vfs.SyncingFileOptions{BytesPerSync: 2 << 20}) // So that closing it waits for little.
	l := t.stage.lake
	t.open = sstable.NewWriter(objstorageprovider.NewFileWritable(file), l.options.MakeWriterOptions(0, l.db.TableFormat()))
	t.kind, t.paths = kind, append(t.paths, path)
	return nil
}

// finish completes and syncs the open table.
func (t *tables) finish() error {
	open := t.open
	if t.open = nil; open == nil {
		return nil
	}
	return open.Close()
}

// background is at most one piece of work on another goroutine.
type background struct{ done chan error }

func (b *background) start(work func() error) {
	done := make(chan error, 1)
	b.done = done
	go func() { done <- work() }()
}

func (b *background) wait() error {
	done := b.done
	if b.done = nil; done == nil {
		return nil
	}
	return <-done
}
