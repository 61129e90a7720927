package control

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/waybill/waybill/internal/run"
)

// Erased stands in place of a message that may have quoted an erased record.
const Erased = "(this message was erased with a record)"

// EraseQuotes removes what the errors of a dataset and its streams quote of some
// records. A message that names another record stays. Of those that name none,
// an extract's stay, and a load's go: a refused batch's answer may quote any
// record in it.
func (t *Tx) EraseQuotes(dataset *Resource, streams []*Resource, ids []string) {
	const ofDataset = ` FROM waybill_runs WHERE dataset = $1 AND kind = $2 AND status NOT IN ('succeeded', 'queued')`
	for _, kind := range []run.Kind{run.Extract, run.Load} {
		q := quotes{t, ids, kind == run.Load}
		q.erase("waybill_runs", "id", `id IN (SELECT id`+ofDataset+`)`, dataset.Name, string(kind))
		q.erase("waybill_failures", "run_id", `run_id IN (SELECT id`+ofDataset+`)`, dataset.Name, string(kind))
	}
	for _, r := range append(slices.Clone(streams), dataset) {
		q, about := quotes{t, ids, r != dataset}, field(r.RunKind(), r.Name)
		q.erase("waybill_subjects", "kind || ' ' || name", `kind = $1 AND name = $2`, string(r.RunKind()), r.Name)
		q.erase("waybill_events", "id", `provider = $1 AND `+mentions, r.Provider, about)
		q.erase("waybill_deliveries", "id", `provider = $1 AND `+mentions, r.Provider, about)
		if r == dataset {
			q.erase("waybill_failed_rows", "dataset", `dataset = $1`, r.Name)
		} else {
			q.erase("waybill_acks", "CAST(seq AS TEXT)", `stream = $1`, r.Name)
		}
		t.VoidCounts(r.RunKind(), r.Name)
	}
}

// quotes goes by the names of JSON fields, and not by the types that have them,
// so that a message which is added to a doc later is not overlooked.
type quotes struct {
	*Tx
	ids []string
	// unnamed is true if messages that name no record go too.
	unnamed bool
}

func (q quotes) erase(table, key, conditions string, args ...any) {
	type row struct{ key, doc string }
	for _, r := range rows(q.Tx, func(r *row) []any { return []any{&r.key, &r.doc} }, `SELECT `+key+`, doc FROM `+table+` WHERE `+conditions, args...) {
		var doc any
		decoder := json.NewDecoder(strings.NewReader(r.doc))
		decoder.UseNumber()
		q.fail(decoder.Decode(&doc))
		if q.walk(doc) {
			q.exec(`UPDATE `+table+` SET doc = $2 WHERE `+key+` = $1`, r.key, encode(q.Tx, doc))
		}
	}
}

// walk reports whether it changed anything.
func (q quotes) walk(value any) (changed bool) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			changed = q.walk(item) || changed
		}
	case map[string]any:
		id, _ := value["record_id"].(string)
		if _, isAck := value["status"]; isAck && value["message"] != nil {
			id, _ = value["id"].(string)
		}
		for name, inner := range value {
			text, isText := inner.(string)
			switch {
			case name == "values" && slices.Contains(q.ids, id):
				delete(value, name)
				changed = true
			case name == "values":
			case isText && text != "" && (name == "message" || name == "cause" || name == "body") && q.mayQuote(id, text):
				value[name], changed = Erased, true
			default:
				changed = q.walk(inner) || changed
			}
		}
	}
	return changed
}

func (q quotes) mayQuote(id, text string) bool {
	if id != "" {
		return slices.Contains(q.ids, id)
	}
	if !strings.Contains(text, `record "`) {
		return q.unnamed
	}
	return slices.ContainsFunc(q.ids, func(id string) bool { return strings.Contains(text, fmt.Sprintf("record %q", id)) })
}
