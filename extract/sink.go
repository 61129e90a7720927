package extract

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/waybill/waybill/extract/internal/checksum"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/transform/convert"
	"github.com/waybill/waybill/internal/transform/setting"
	"github.com/waybill/waybill/schemas"
)

const (
	// maxColumns bounds what is remembered of rows that name their own fields.
	maxColumns = 4096
	// maxFields bounds one such row, whose layout takes far more room than its text.
	maxFields = 16384
	// maxLayouts bounds the layouts kept for such rows.
	maxLayouts = 256
	// maxPassed bounds what is remembered of columns that are not stored.
	maxPassed = 256
	// progressEvery is in rows.
	progressEvery = 4096
)

// sink implements Sink: it follows the parts of a read, and stages their rows.
type sink struct {
	ctx        context.Context
	job        *Job
	stage      lake.Stage
	report     *run.Report
	converters map[schemas.Type]convert.Func

	files   []string // by Rank.Part
	layout  *layout
	layouts map[string]*layout // for objects, by their names
	columns []schemas.Column   // of all parts
	listed  map[string]int     // indexes columns
	passed  []string           // the columns that select leaves out, for hints
	objects bool
	// drift is nil but for an extract of files. The current one began after so many rows.
	drift *drift
	began int64

	// sums does nothing unless the source takes it up.
	sums    *checksum.Read
	cursor  cursorTracker
	keyless int   // rows whose key could not be read
	halt    error // what this sink last told the source

	row                lake.Row
	values             [][]byte
	converted, scratch []byte
}

func newSink(ctx context.Context, job *Job, stage lake.Stage, report *run.Report) (*sink, error) {
	s := &sink{
		ctx: ctx, job: job, stage: stage, report: report,
		converters: map[schemas.Type]convert.Func{}, layouts: map[string]*layout{}, listed: map[string]int{},
		sums: checksum.New("", len(job.Dataset.PrimaryKey)),
	}
	s.Clock(job.Now)
	if stage != nil && job.Dataset.Glob != "" {
		s.drift = newDrift(job, stage.Dataset().Columns)
	}
	options := convert.Options{
		DateFormat: job.Dataset.DateFormat, DecimalSeparator: job.Dataset.DecimalSeparator, Currency: job.Dataset.Currency, NullValues: job.Dataset.NullValues,
	}
	for _, kind := range []schemas.Type{schemas.String, schemas.Integer, schemas.Number, schemas.Boolean, schemas.Date, schemas.Timestamp, schemas.JSON} {
		var err error
		if s.converters[kind], err = convert.New(kind, options); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *sink) Clock(now time.Time) { s.cursor.setClock(now) }

func (s *sink) Begin(part Part) (err error) {
	s.files, s.layout = append(s.files, part.File), nil
	if s.drift != nil {
		if err := s.endFile(); err != nil {
			return s.tell(err)
		}
		s.drift.begin(part.File)
		clear(s.layouts)
	}
	if len(part.Columns) == 0 {
		return nil
	}
	columns := make([]string, len(part.Columns))
	for i, column := range part.Columns {
		columns[i] = column.Name
	}
	listed := s.respell(columns, slices.Clone(part.Columns), false)
	if err = s.requireColumns(columns, part); err == nil {
		s.layout, err = s.newLayout(columns)
	}
	if err == nil {
		s.list(listed)
	}
	return s.tell(err)
}

// respell gives a file's columns, in both lists, the names that the dataset has for them.
func (s *sink) respell(spelled []string, columns []schemas.Column, objects bool) []schemas.Column {
	if s.drift != nil {
		s.drift.respell(spelled, objects)
		for i := range columns {
			columns[i].Name = spelled[i]
		}
	}
	return columns
}

func (s *sink) endFile() error {
	rows := s.report.Counts.Processed - s.began
	s.began += rows
	return s.drift.end(rows)
}

// list adds the current layout's columns to those of the dataset.
func (s *sink) list(columns []schemas.Column) {
	for _, typed := range s.layout.typed {
		columns[typed.index].Type = typed.kind
	}
	for n, column := range columns {
		if !s.layout.kept[n] {
			if len(s.passed) < maxPassed && !slices.Contains(s.passed, column.Name) {
				s.passed = append(s.passed, column.Name)
			}
		} else if i, ok := s.listed[column.Name]; ok && s.columns[i].Type != column.Type {
			s.columns[i].Type = ""
		} else if !ok && len(s.columns) < maxColumns {
			s.listed[column.Name] = len(s.columns)
			s.columns = append(s.columns, column)
		}
	}
}

func (s *sink) Row(line int, values [][]byte) error {
	if s.layout == nil || len(values) != len(s.layout.names) {
		return s.tell(fmt.Errorf("the source gave a row of %d values that does not match its columns", len(values)))
	}
	return s.tell(s.take(line, values, nil))
}

func (s *sink) Object(line int, object []byte) error {
	s.objects = true
	signature, values := s.scratch[:0], s.values[:0]
	for name, value := range schemas.Fields(object) {
		if len(values) == maxFields {
			return s.tell(s.take(line, nil, &problem{code: run.CodeTooLarge, message: fmt.Sprintf("the row has more than %d fields; nest them in an object", maxFields)}))
		}
		signature, values = schemas.AppendString(signature, name), append(values, value)
	}
	s.scratch, s.values = signature, values
	if s.layout = s.layouts[string(signature)]; s.layout == nil {
		var fields []string
		var columns []schemas.Column
		for name := range schemas.Fields(object) {
			fields, columns = append(fields, string(name)), append(columns, schemas.Column{Name: string(name)})
		}
		columns = s.respell(fields, columns, true)
		var err error
		if s.layout, err = s.newLayout(fields); err != nil {
			return s.tell(err)
		}
		if len(s.layouts) == maxLayouts {
			clear(s.layouts)
		}
		s.layouts[string(signature)] = s.layout
		s.list(columns)
	}
	return s.tell(s.take(line, values, nil))
}

func (s *sink) Fail(line int, values [][]byte, cause error) error {
	if s.layout == nil || len(values) != len(s.layout.names) {
		values = nil
	}
	code := run.CodeMalformedRow
	if known, ok := errors.AsType[*run.Error](cause); ok {
		code = known.Code
	}
	return s.tell(s.take(line, values, &problem{code, cause.Error(), setting.Of(cause).Key}))
}

// tell remembers an error on its way to the source, which may garble it.
func (s *sink) tell(err error) error {
	if err != nil {
		s.halt = err
	}
	return err
}

// end turns the source's last word into the read's.
func (s *sink) end(err error) error {
	switch {
	case s.halt != nil:
		return s.halt
	case s.ctx.Err() != nil:
		return context.Cause(s.ctx)
	case err != nil:
		return sourceError(err, "%v", err)
	}
	if err := s.sums.End(); err != nil {
		return err
	}
	if s.drift != nil {
		if err := s.endFile(); err != nil {
			return err
		}
		s.report.Notices = append(s.report.Notices, s.drift.finish(s.columns)...)
	}
	if len(s.columns) == 0 {
		return nil
	}
	columns := make([]string, len(s.columns))
	for i, column := range s.columns {
		columns[i] = column.Name
	}
	if err := s.requireSelected(slices.Concat(columns, s.passed)); err != nil || s.objects {
		return err
	}
	return s.requireTyped(columns)
}

// sourceError keeps the code and the blame of a cause that has them.
func sourceError(cause error, format string, args ...any) error {
	if known, ok := errors.AsType[*run.Error](cause); ok {
		return run.Errorf(known.Blame, known.Code, format, args...)
	}
	return run.Errorf(run.BlameSource, run.CodeSourceError, format, args...)
}

func (s *sink) clash(id []byte, rank lake.Rank, line int) error {
	s.cursor.retry(rank)
	s.sums.Spoil(id)
	message := "rows with this key differ, and none is newer; remove one, or set last_modified_column"
	if s.job.Dataset.CursorColumn() != "" {
		message = fmt.Sprintf("rows with this key differ and have the same %s; remove one", s.job.Dataset.CursorColumn())
	} else if s.job.Dataset.Glob != "" {
		message += ". If the rows have no key, use primary_key_column: [_file, _line]"
	}
	return s.fail(run.Failure{RecordID: string(id), File: s.files[rank.Part], Line: line, Code: run.CodeDuplicateKey, Message: message})
}

// fail is the source breaker.
func (s *sink) fail(failure run.Failure) error {
	s.report.Fail(failure)
	if s.report.Counts.Errored++; s.job.Dataset.MaxFailedRecords.IsShare {
		return nil // Bad rows may well come first, so a share is judged at the end.
	}
	return s.checkFailures(0)
}

// checkFailures holds the failed rows, among a total, to max_failed_records.
func (s *sink) checkFailures(total int64) error {
	limit := s.job.Dataset.MaxFailedRecords
	if s.report.Counts.Errored == 0 || !limit.Halts(s.report.Counts.Errored, total) {
		return nil
	}
	halt := run.Errorf(run.BlameSource, run.CodeTooManyFailures,
		"%d rows failed, which is %s; nothing was changed. The first: %s", s.report.Counts.Errored, limit.OfFailures("dataset"), s.report.Failures[0])
	halt.Setting = s.report.Failures[0].Setting
	return halt
}
