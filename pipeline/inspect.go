package pipeline

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/store/lake"
)

// hindrance returns what stops a stream's next load, or nil.
func (e *Engine) hindrance(ctx context.Context, s *setup, stream string) (why *run.Error, err error) {
	if s.Streams[stream] == nil {
		return nil, s.unknown("stream", stream)
	}
	err = e.view(ctx, func(tx *control.Tx) { why = (&txn{Tx: tx, setup: s}).whyNoLoad(tx.Subject(run.Load, stream)) })
	return why, err
}

// Explain returns one record's way from source to answer.
func (e *Engine) Explain(ctx context.Context, stream, id string) (run.Record, error) {
	s := e.setup.Load()
	why, err := e.hindrance(ctx, s, stream)
	if err != nil {
		return run.Record{}, err
	}
	record, err := e.loadJob(s, stream).Explain(ctx, id)
	if err != nil {
		return run.Record{}, err
	}
	if record == nil {
		return run.Record{}, e.noSuchRecord(ctx, s.Streams[stream].Dataset, id)
	}
	if why != nil && record.Status == run.Owed {
		record.Next += " But " + why.Message + "."
	}
	if record.SourceError, err = e.failedRow(ctx, s.Streams[stream].Dataset, id); record.SourceError != nil {
		record.Next += " Its row failed in the last extract, so this is its last good version."
	}
	return *record, err
}

// failedRow returns why the last extract could not take a record's row, or nil.
func (e *Engine) failedRow(ctx context.Context, dataset, id string) (failure *run.Failure, err error) {
	err = e.view(ctx, func(tx *control.Tx) {
		if last := tx.Subject(run.Extract, dataset).Last; last != nil {
			failures := tx.Failures(last.ID)
			if i := slices.IndexFunc(failures, func(f run.Failure) bool { return f.RecordID == id }); i >= 0 {
				failure = &failures[i]
			}
		}
	})
	return failure, err
}

func (e *Engine) noSuchRecord(ctx context.Context, dataset, id string) error {
	failure, err := e.failedRow(ctx, dataset, id)
	if err != nil {
		return err
	}
	message := fmt.Sprintf("dataset %q has no record %q: no extract has read a row with that key", dataset, id)
	if failure != nil {
		message = fmt.Sprintf("dataset %q has no record %q, because its row failed in the last extract: %s", dataset, id, failure)
	} else if key := e.Config().Datasets[dataset]; key != nil && len(key.PrimaryKey) > 1 {
		message += `. The ID of a composite key is the JSON array of its parts, such as [7,"eu"]`
	}
	return &run.Refusal{Code: run.CodeNotFound, Message: message}
}

// Records lists a stream's records after an ID, and reports whether there are more.
func (e *Engine) Records(ctx context.Context, stream string, status run.RecordStatus, after string, limit int) ([]run.Record, bool, error) {
	s := e.setup.Load()
	if s.Streams[stream] == nil {
		return nil, false, s.unknown("stream", stream)
	}
	return e.loadJob(s, stream).Records(ctx, status, after, limit)
}

// Plan reads a stream's source now and says what a run would send. It changes
// and sends nothing.
func (e *Engine) Plan(ctx context.Context, stream string, options run.ExtractOptions) (run.Plan, error) {
	s := e.setup.Load()
	plan := run.Plan{StreamID: stream, Samples: []run.Sample{}, Failures: []run.Failure{}}
	why, err := e.hindrance(ctx, s, stream)
	if err != nil {
		return plan, err
	}
	if why != nil {
		plan.Notices = append(plan.Notices, "nothing is sent while "+why.Message)
	}
	loading, extracting := e.loadJob(s, stream), e.extractJob(s, s.Streams[stream].Dataset)
	loading.ID, extracting.Options = uuid.New(), options
	ctx, cancel := context.WithTimeout(ctx, extracting.Dataset.Timeout)
	defer cancel()
	extracting.Instead = func(stage lake.Stage, reading lake.Reading) error { return loading.Plan(ctx, stage, reading, &plan) }
	var report run.Report
	if err := run.Protect(func() (err error) { report, err = extracting.Run(ctx); return err }); err != nil {
		plan.Error = s.cleanError(err)
	}
	if limit := loading.Stream.MaxFailedRecords; plan.Error == nil && plan.Failing >= int64(limit) {
		plan.Error = run.Errorf(run.BlameSource, run.CodeTooManyFailures,
			"%d records would fail, and the load halts at %d, which is the stream's max_failed_records", plan.Failing, limit)
	}
	const shown = 20
	plan.Failing += report.Counts.Errored
	plan.Failures = append(s.cleanFailures(report.Failures[:min(shown, len(report.Failures))]), plan.Failures...)
	plan.Notices = append(plan.Notices, report.Notices...)
	if plan.Failures == nil {
		plan.Failures = []run.Failure{}
	}
	return plan, nil
}
