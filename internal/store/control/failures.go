package control

import (
	"slices"

	"github.com/waybill/waybill/internal/run"
)

// valuesOfARun bounds the values that are stored with one run, in bytes. Rows
// that stay bad fail in every extract.
const valuesOfARun = 256 << 10

// PutFailures stores the first failures of a run that is stored, and has ended.
func (t *Tx) PutFailures(runID string, failures []run.Failure) {
	failures = slices.Clone(failures[:min(len(failures), run.MaxFailures)])
	size := 0
	for i := range failures {
		if size += len(failures[i].Values); size > valuesOfARun {
			failures[i].Values = ""
		}
	}
	if len(failures) > 0 {
		t.exec(`INSERT INTO waybill_failures (run_id, doc, provider) SELECT id, $2, provider FROM waybill_runs WHERE id = $1`, runID, encode(t, failures))
	}
}

// Failures returns the stored failures of a run.
func (t *Tx) Failures(runID string) []run.Failure {
	if failures := first(docs[[]run.Failure](t, `SELECT doc FROM waybill_failures WHERE run_id = $1`, runID)); failures != nil {
		return *failures
	}
	return nil
}

// PutFailedRows replaces the rows of a dataset that stand as failed.
func (t *Tx) PutFailedRows(dataset, provider string, failed []run.Fault) {
	t.exec(`DELETE FROM waybill_failed_rows WHERE dataset = $1`, dataset)
	if len(failed) > 0 {
		t.exec(`INSERT INTO waybill_failed_rows (dataset, provider, doc) VALUES ($1, $2, $3)`, dataset, provider, encode(t, failed))
	}
}

// FailedRows returns the rows of a dataset that stand as failed.
func (t *Tx) FailedRows(dataset string) []run.Fault {
	if failed := first(docs[[]run.Fault](t, `SELECT doc FROM waybill_failed_rows WHERE dataset = $1`, dataset)); failed != nil {
		return *failed
	}
	return nil
}
