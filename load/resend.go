package load

import (
	"context"
	"slices"

	"github.com/google/uuid"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
)

// markForResend makes the records that were asked for owed, durably, so that
// they stay so if this load halts. Resending all is a new generation instead.
func (s *session) markForResend(ctx context.Context, t *tally) error {
	if len(s.Options.RecordIDs) > 0 {
		ids := slices.Compact(slices.Sorted(slices.Values(s.Options.RecordIDs)))
		err := s.rewrite(ctx, s.these(ids), func(c *lake.Candidate) bool {
			if !c.Exists() || c.Erased && !c.Deleted {
				t.report.Counts.Errored++
				t.report.Fail(run.Failure{RecordID: string(c.ID), Code: run.CodeUnknownRecord, Message: "the dataset has no such record"})
				return false
			}
			return resend(&c.Entry)
		})
		if err == nil {
			err = s.refresh(ctx)
		}
		if err != nil {
			return err
		}
	}
	if s.Options.Resend != run.ResendRejected {
		return nil
	}
	err := s.rewrite(ctx, s.everything, func(c *lake.Candidate) bool { return c.Entry.State == lake.Rejected && resend(&c.Entry) })
	if err != nil {
		return err
	}
	return s.refresh(ctx)
}

func resend(e *lake.Entry) bool {
	e.Reached = e.Reached || e.Deleted && e.State == lake.Delivered // A delete is sent again too.
	e.State, e.Resend, e.FailedAt = lake.Owed, true, 0
	e.BatchID = uuid.Nil // A late acknowledgement must not call it off.
	return true
}
