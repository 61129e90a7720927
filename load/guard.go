package load

import (
	"context"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
)

// guardFilter holds records that leave the filter to the dataset's
// max_deletes, before anything is sent: a slip in a filter would otherwise
// empty the destination.
func (s *session) guardFilter(ctx context.Context) error {
	if s.Stream.Filter == "" || !s.sendDeletes || s.Options.AllowDeletes || s.Options.MarkDelivered {
		return nil
	}
	var leaving int64
	err := s.candidates(ctx, func(c *lake.Candidate) error {
		if s.leavesFilter(c) {
			leaving++
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.checkLeaving(ctx, leaving)
}

func (s *session) leavesFilter(c *lake.Candidate) bool {
	if len(c.Data) == 0 || c.Deleted || !heldLive(&c.Entry) {
		return false
	}
	keep, err := s.mapper.Keeps(c.Data)
	return err == nil && !keep
}

func heldLive(e *lake.Entry) bool { return e.Reached && !e.Deleted }

func (s *session) checkLeaving(ctx context.Context, leaving int64) error {
	limit := s.dataset().MaxDeletes
	if !limit.Exceeded(leaving, leaving) {
		return nil
	}
	// Counting stops as soon as the share is known to be within the limit.
	var held int64
	err := stopEarly(s.everything(ctx, func(c *lake.Candidate) error {
		if heldLive(&c.Entry) {
			held++
		}
		if !limit.Exceeded(leaving, held) {
			return errEnough
		}
		return nil
	}))
	if err != nil || !limit.Exceeded(leaving, held) {
		return err
	}
	return run.Errorf(run.BlameConfig, run.CodeTooManyDeletes,
		"%d of the %d records at the destination would leave the filter and be deleted, which is more than the dataset's max_deletes allows; nothing was sent. If that is meant, run `waybill load %s --allow-deletes`",
		leaving, held, s.Stream.Name)
}
