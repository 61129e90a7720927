package control

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
)

// Erasure is one that was asked for, and has not finished.
type Erasure struct {
	ID string `json:"id"`
	// Node is at work on it, if that is alive.
	Node string `json:"node,omitempty"`
	// Provider, if not empty, goes whole.
	Provider string `json:"provider,omitempty"`
	// Resources go with their state; but if there are Records, only those go, from
	// the first of the resources and from its streams, which are the rest.
	Resources []*Resource `json:"resources,omitempty"`
	Records   []string    `json:"records,omitempty"`
	// Dropped is true once nothing can be read, and only bytes are left to scrub.
	Dropped bool `json:"dropped,omitempty"`
	// Awaited is true if somebody waits for the scrub, which otherwise waits for the next tidy.
	Awaited bool `json:"awaited,omitempty"`
}

// PutErasure stores one, new or not.
func (t *Tx) PutErasure(e *Erasure) {
	t.exec(`INSERT INTO waybill_erasures (id, doc) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET doc = $2`, e.ID, encode(t, e))
}

// Erasures lists them, oldest first.
func (t *Tx) Erasures() []*Erasure {
	return docs[Erasure](t, `SELECT doc FROM waybill_erasures ORDER BY id`)
}

// Erasure returns nil for one that has finished.
func (t *Tx) Erasure(id string) *Erasure {
	return first(docs[Erasure](t, `SELECT doc FROM waybill_erasures WHERE id = $1`, storable(id)))
}

// EndErasure removes one that has finished.
func (t *Tx) EndErasure(id string) { t.exec(`DELETE FROM waybill_erasures WHERE id = $1`, id) }

// mentions is the condition that a doc has the text $2.
const mentions = `replace(doc, $2, '') <> doc`

// field spells a dataset's or stream's name as an event has it.
func field(kind run.Kind, name string) string { return `"` + kind.Noun() + `_id":"` + name + `"` }

// EraseResource removes a resource with its runs and events.
func (t *Tx) EraseResource(r *Resource) {
	t.exec(`DELETE FROM waybill_resources WHERE kind = $1 AND state_key = $2`, string(r.Kind), r.Key)
	if r.Kind == config.SourceKind {
		return
	}
	if r.Kind == config.StreamKind {
		t.exec(`DELETE FROM waybill_batches WHERE stream = $1`, r.Key)
	}
	heirs := slices.DeleteFunc(t.Named(r.Kind, r.Name), func(other *Resource) bool { return other.Displaced || other.Erasing })
	if len(heirs) > 0 && heirs[0].Provider == r.Provider {
		return // The name's history goes on.
	}
	t.exec(`DELETE FROM waybill_runs WHERE kind = $1 AND subject = $2 AND (provider = $3 OR $4 = 0)`, string(r.RunKind()), r.Name, r.Provider, len(heirs))
	t.exec(`DELETE FROM waybill_events WHERE provider = $1 AND `+mentions, r.Provider, field(r.RunKind(), r.Name))
	if len(heirs) == 0 {
		t.Forget(r.RunKind(), r.Name)
	}
	if len(heirs) == 0 && r.Kind == config.StreamKind {
		t.exec(`DELETE FROM waybill_acks WHERE stream = $1`, r.Name)
	}
}

// RevokeKeys removes a provider's keys and links.
func (t *Tx) RevokeKeys(provider string) {
	t.exec(`DELETE FROM waybill_keys WHERE provider = $1`, provider)
}

// EraseProvider removes all that names a provider, but for the audit entry of its
// erasure, which is its last.
func (t *Tx) EraseProvider(id string) {
	for _, table := range []string{"waybill_runs", "waybill_events", "waybill_failed_rows", "waybill_counts", "waybill_batches", "waybill_keys", "waybill_drafts"} {
		t.exec(`DELETE FROM `+table+` WHERE provider = $1`, id)
	}
	t.exec(`DELETE FROM waybill_audit WHERE provider = $1 AND type <> 'provider.erased'`, id)
	t.exec(`DELETE FROM waybill_providers WHERE id = $1`, id)
}

// Scrub implements Store.
func (d *DB) Scrub(ctx context.Context) error {
	if d.postgres {
		_, err := d.db.ExecContext(ctx, `VACUUM `+strings.Join(slices.Concat(copiedTables, leftBehind), ", "))
		return err
	}
	select {
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if _, err := d.db.ExecContext(ctx, `VACUUM`); err != nil {
		return err
	}
	var busy, frames, moved int
	if err := d.db.QueryRowContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`).Scan(&busy, &frames, &moved); err != nil || busy == 0 {
		return err
	}
	return errors.New("a long read of the control store, such as a backup, keeps its log from being emptied")
}
