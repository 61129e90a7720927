package pebblelake

import (
	"context"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
)

const (
	// Changes up to batchBytes commit as one batch; more, as ingested tables.
	batchBytes = 1 << 20
	// tableBytes bounds a table, so that compactions come in small steps.
	tableBytes = 64 << 20
	// The IDs of the last loggedCommits commits are kept if they fit in
	// logBytes. A stream that needs any other scans the heads instead.
	logBytes      = 512 << 10
	loggedCommits = 32
)

// changeSet gathers what one commit writes.
type changeSet struct {
	stage         *stage
	seq           uint64
	bodies, heads []byte // prefixes
	key, value    []byte
	count         int
	log           []byte

	batch *pebble.Batch            // nil once it is outgrown
	open  map[byte]*sstable.Writer // by kind
	paths []string
}

func newChangeSet(s *stage) *changeSet {
	return &changeSet{
		stage:  s,
		seq:    s.base.Seq + 1,
		bodies: prefix(kindBody, s.name),
		heads:  prefix(kindHead, s.name),
		batch:  s.lake.db.NewBatch(),
		open:   map[byte]*sstable.Writer{},
	}
}

func (c *changeSet) add(r *change) error {
	c.count++
	if len(c.log) <= logBytes {
		c.log = appendSized(c.log, r.ID)
	}
	c.key = append(append(c.key[:0], c.bodies...), r.ID...)
	c.value = append(append(c.value[:0], flag(r.Deleted)), r.Data...)
	if err := c.set(c.key, c.value); err != nil {
		return err
	}
	c.key = append(append(c.key[:0], c.heads...), r.ID...)
	c.value = head{r.hash, r.Deleted, c.seq}.append(c.value[:0])
	if err := c.set(c.key, c.value); err != nil {
		return err
	}
	if c.batch != nil && c.batch.Len() > batchBytes {
		return c.outgrow()
	}
	if c.count%256 == 0 {
		return c.closeTables(tableBytes)
	}
	return nil
}

// set takes the keys of each kind in order.
func (c *changeSet) set(key, value []byte) error {
	if c.batch != nil {
		return c.batch.Set(key, value, nil)
	}
	table, err := c.table(key[0])
	if err != nil {
		return err
	}
	return table.Set(key, value)
}

func (c *changeSet) delete(key []byte) error {
	if c.batch != nil {
		return c.batch.Delete(key, nil)
	}
	table, err := c.table(key[0])
	if err != nil {
		return err
	}
	return table.Delete(key)
}

func (c *changeSet) table(kind byte) (*sstable.Writer, error) {
	if table := c.open[kind]; table != nil {
		return table, nil
	}
	file, err := c.stage.createFile()
	if err != nil {
		return nil, err
	}
	c.paths = append(c.paths, c.stage.files[len(c.stage.files)-1])
	l := c.stage.lake
	c.open[kind] = sstable.NewWriter(objstorageprovider.NewFileWritable(file), l.options.MakeWriterOptions(0, l.db.TableFormat()))
	return c.open[kind], nil
}

// outgrow moves the batch into tables.
func (c *changeSet) outgrow() error {
	batch := c.batch
	defer batch.Close()
	c.batch = nil
	for reader := batch.Reader(); ; {
		_, key, value, ok, err := reader.Next()
		if !ok {
			return err
		}
		if err := c.set(key, value); err != nil {
			return err
		}
	}
}

// closeTables completes and syncs the open tables of at least a size.
func (c *changeSet) closeTables(size uint64) error {
	for kind, table := range c.open {
		if table.Raw().EstimatedSize() >= size {
			delete(c.open, kind)
			if err := table.Close(); err != nil {
				return err
			}
		}
	}
	return nil
}

// seal adds the log and the dataset's new state.
func (c *changeSet) seal(state []byte) error {
	logs := prefix(kindChanges, c.stage.name)
	if c.count > 0 && c.seq > loggedCommits {
		if err := c.delete(numbered(logs, c.seq-loggedCommits)); err != nil {
			return err
		}
	}
	if c.count > 0 && len(c.log) <= logBytes {
		if err := c.set(numbered(logs, c.seq), c.log); err != nil {
			return err
		}
	}
	if err := c.set(prefix(kindDataset, c.stage.name), state); err != nil {
		return err
	}
	return c.closeTables(0)
}

func (c *changeSet) apply(ctx context.Context) error {
	if c.batch != nil {
		return c.batch.Commit(pebble.Sync)
	}
	return c.stage.lake.db.Ingest(ctx, slices.Clone(c.paths))
}

func (c *changeSet) close() {
	if c.batch != nil {
		_ = c.batch.Close()
		c.batch = nil
	}
	for _, table := range c.open {
		_ = table.Close() // Its file is about to be removed.
	}
	clear(c.open)
}
