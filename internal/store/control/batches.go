package control

import (
	"context"
	"encoding/json"
	"time"

	"github.com/waybill/waybill/internal/run"
)

// Batches is one stream's run.BatchLog. Its rows go with the retention.
type Batches struct {
	Store Store
	// Stream is the stream's key in the lake.
	Stream, Provider string
	Now              func() time.Time
}

// Keep implements run.BatchLog.
func (b Batches) Keep(ctx context.Context, batches map[string]run.Versions) error {
	encoded := make(map[string]string, len(batches))
	for id, versions := range batches { // Before the update, which holds up every other.
		// The records of a batch mostly share their version.
		byVersion := map[int64][]string{}
		for record, version := range versions {
			byVersion[version] = append(byVersion[version], record)
		}
		doc, err := json.Marshal(byVersion)
		if err != nil {
			return err
		}
		encoded[id] = string(doc)
	}
	return b.Store.Update(ctx, func(t *Tx) error {
		for id, doc := range encoded {
			t.exec(`INSERT INTO waybill_batches (id, stream, provider, created_at, doc) VALUES ($1, $2, $3, $4, $5)`, id, b.Stream, b.Provider, b.Now().UnixMicro(), doc)
		}
		return nil
	})
}

// Find implements run.BatchLog.
func (b Batches) Find(ctx context.Context, batch string) (versions run.Versions, err error) {
	err = b.Store.View(ctx, func(t *Tx) error {
		for _, byVersion := range docs[map[int64][]string](t, `SELECT doc FROM waybill_batches WHERE id = $1 AND stream = $2`, batch, b.Stream) {
			versions = run.Versions{}
			for version, records := range *byVersion {
				for _, record := range records {
					versions[record] = version
				}
			}
		}
		return nil
	})
	return versions, err
}

// PruneBatches removes some from before a time, and reports whether more may be left.
func (t *Tx) PruneBatches(before time.Time) bool {
	return t.exec(`DELETE FROM waybill_batches WHERE id IN (SELECT id FROM waybill_batches WHERE created_at < $1 LIMIT $2)`, before.UnixMicro(), pruneRows) == pruneRows
}
