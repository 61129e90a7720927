package extract

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/transform/setting"
	"github.com/waybill/waybill/schemas"
)

// problem is why a row fails.
type problem struct{ code, message, setting string }

// take stages one row. A row that fails is staged too if its key can be read,
// so that its record is kept as it is and not taken as deleted.
func (s *sink) take(line int, values [][]byte, failed *problem) error {
	if s.report.Counts.Processed++; s.report.Counts.Processed%progressEvery == 0 {
		if s.ctx.Err() != nil {
			return context.Cause(s.ctx)
		}
		if s.job.Progress != nil {
			s.job.Progress(run.Counts{Processed: s.report.Counts.Processed, Errored: s.report.Counts.Errored, ExtractCounts: new(run.ExtractCounts)})
		}
	}
	if err := s.job.limitRecords(s.report.Counts.Processed + s.sums.Skipped()); err != nil {
		return err
	}
	if len(s.files) == 0 {
		s.files = append(s.files, "")
	}
	row, raw := &s.row, values
	*row = lake.Row{ID: row.ID[:0], Data: row.Data[:0], Line: line, Rank: lake.Rank{Whole: unknownRank, Part: int32(len(s.files) - 1)}}
	if failed == nil || values != nil {
		values = s.convert(values, &failed)
		s.identify(values, &failed)
		s.rank(values, &failed)
	}
	if failed == nil {
		failed = s.encode(values)
	}
	if err := s.sums.Add(row.ID, failed != nil); err != nil {
		return err
	}
	if failed == nil {
		return s.stage.Append(s.ctx, row)
	}

	s.cursor.retry(row.Rank)
	if len(row.ID) == 0 {
		s.keyless++
	} else {
		row.Failed, row.Data = true, row.Data[:0]
		if s.job.Dataset.CursorColumn() == "" {
			row.Rank.Whole = nullRank
		}
		if err := s.stage.Append(s.ctx, row); err != nil {
			return err
		}
	}
	return s.fail(run.Failure{RecordID: string(row.ID), File: s.files[row.Rank.Part], Line: line, Code: failed.code, Message: failed.message, Setting: failed.setting, Values: s.show(raw)})
}

// maxShown bounds the values that are kept of one failed row, in bytes.
const maxShown = 32 << 10

// show returns a failed row's values as the source gave them. One that would
// pass maxShown is cut.
func (s *sink) show(values [][]byte) run.Values {
	object := []byte{'{'}
	for i, value := range values {
		room := maxShown - len(object)
		if value == nil || room < 0 || !s.layout.kept[i] {
			continue
		}
		if len(value) > room || !utf8.Valid(value) || !json.Valid(value) {
			value = schemas.AppendString(nil, run.Excerpt(strings.Trim(string(value[:min(len(value), 2*maxShown/100)]), `"`), maxShown/100))
		}
		object = append(schemas.AppendString(object, strings.ToValidUTF8(s.layout.names[i], "\ufffd")), ':')
		object = append(append(object, value...), ',')
	}
	if len(object) == 1 {
		return ""
	}
	return run.Values(object[:len(object)-1]) + "}"
}

// note keeps a row's first problem.
func note(failed **problem, code, format string, args ...any) {
	if *failed == nil {
		*failed = &problem{code, fmt.Sprintf(format, args...), setting.Among(args).Key}
	}
}

// convert applies the declared types. A value that does not fit becomes nil.
func (s *sink) convert(values [][]byte, failed **problem) [][]byte {
	if len(s.layout.typed) == 0 {
		return values
	}
	// They go after the source's own, which a failure shows, and which may be there already.
	s.values, s.converted = append(append(s.values[:0], values...), values...), s.converted[:0]
	values = s.values[len(values):]
	for _, typed := range s.layout.typed {
		value := values[typed.index]
		if value == nil {
			continue
		}
		values[typed.index] = nil
		if grown, err := typed.convert(s.converted, value); err != nil {
			note(failed, run.CodeInvalidValue, "column %q: %v", s.layout.names[typed.index], err)
		} else {
			values[typed.index], s.converted = grown[len(s.converted):], grown
		}
	}
	return values
}

// identify sets the row's ID, or leaves it empty.
func (s *sink) identify(values [][]byte, failed **problem) {
	id, blank := s.layout.appendID(s.row.ID, values)
	switch {
	case blank >= 0:
		note(failed, run.CodeMissingKey, "the key column %q is null or empty", s.job.Dataset.PrimaryKey[blank])
	case len(id) > MaxKeyBytes:
		note(failed, run.CodeTooLarge, "the key has %d bytes, and the limit is %d", len(id), MaxKeyBytes)
	case !utf8.Valid(id):
		note(failed, run.CodeInvalidValue, "the key is not valid UTF-8")
	default:
		s.row.ID = id
	}
}

// rank sets the row's rank from its cursor, or leaves it unknown.
func (s *sink) rank(values [][]byte, failed **problem) {
	rank := &s.row.Rank
	if s.layout.cursor < 0 || string(values[s.layout.cursor]) == "null" {
		rank.Whole = nullRank
		return
	}
	value := values[s.layout.cursor]
	if value == nil {
		return
	}
	cursor, err := parseCursor(value, s.converters[schemas.Timestamp])
	if err != nil {
		note(failed, run.CodeInvalidValue, "cursor column %q: %v", s.layout.names[s.layout.cursor], err)
		return
	}
	s.cursor.see(cursor, bytes.HasSuffix(value, []byte(`Z"`)))
	rank.Whole, rank.Nanos = min(max(cursor.Whole, nullRank+1), unknownRank-1), cursor.Nanos
}

// encode completes a row all of whose values were read.
func (s *sink) encode(values [][]byte) (failed *problem) {
	row, l := &s.row, s.layout
	if l.deleted >= 0 {
		var err error
		if s.scratch, err = s.converters[schemas.Boolean](s.scratch[:0], values[l.deleted]); err != nil {
			note(&failed, run.CodeInvalidValue, "is_deleted_column %q: %v", l.names[l.deleted], err)
		}
		row.Deleted = string(s.scratch) == "true"
	}
	row.Data = l.appendRecord(row.Data, values)
	if len(row.Data) > MaxRecordBytes {
		note(&failed, run.CodeTooLarge, "the record has %d bytes as JSON, and the limit is %d", len(row.Data), MaxRecordBytes)
	}
	if !utf8.Valid(row.Data) {
		for i, value := range values {
			if l.kept[i] && !utf8.Valid(value) {
				note(&failed, run.CodeInvalidValue, "column %q is not valid UTF-8", l.names[i])
			}
		}
		note(&failed, run.CodeInvalidValue, "a column's name is not valid UTF-8")
	}
	row.Hash = schemas.Sum(row.Data)
	return failed
}

// A row with a null cursor loses to any other. One whose cursor cannot be read
// might be the newest, so it wins, and its record stays as it is.
const (
	nullRank    = math.MinInt64
	unknownRank = math.MaxInt64
)
