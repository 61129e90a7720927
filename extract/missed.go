package extract

import (
	"context"
	"fmt"
	"time"

	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/schemas"
)

// noteMissed says how many of the staged changes a read from the bound would
// not have seen.
func (s *sink) noteMissed(ctx context.Context, bound Bound) error {
	if s.layout == nil || s.layout.cursor < 0 {
		return nil
	}
	var missed int64
	err := s.stage.Changes(ctx, func(record *lake.Record) error {
		if s.isBehind(record, bound) {
			missed++
		}
		return nil
	})
	if missed > 0 {
		changes := "changes"
		if missed == 1 {
			changes = "change"
		}
		s.report.Notices = append(s.report.Notices, fmt.Sprintf(
			"the cursor had missed %d %s, which this wider read found; if that recurs, raise lookback, or see that every write sets %q", missed, changes, bound.Column))
	}
	return err
}

func (s *sink) isBehind(record *lake.Record, bound Bound) bool {
	if len(record.Data) == 0 {
		return false
	}
	var value, deleted []byte
	for name, field := range schemas.Fields(record.Data) {
		if string(name) == s.layout.names[s.layout.cursor] {
			value = field
		}
		if s.layout.deleted >= 0 && string(name) == s.layout.names[s.layout.deleted] {
			deleted, _ = s.converters[schemas.Boolean](nil, field)
		}
	}
	// A row that is gone is no change that a cursor could see.
	if value == nil || string(value) == "null" || record.Deleted && string(deleted) != "true" {
		return false
	}
	c, err := parseCursor(value, s.converters[schemas.Timestamp])
	switch {
	case err != nil || c.IsNumber != bound.IsNumber:
		return false
	case c.IsNumber:
		return c.Whole < bound.Number
	case len(schemas.Text(value)) == len(time.DateOnly):
		bound.Time = bound.Time.Truncate(24 * time.Hour)
	}
	return c.Compare(timeCursor(bound.Time)) < 0
}
