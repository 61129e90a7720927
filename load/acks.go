package load

import (
	"context"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
)

// Acknowledge applies posted acknowledgements, oldest first, to the records
// that have not since gone out in another batch. It can safely be repeated.
func (j *Job) Acknowledge(ctx context.Context, posted []run.PostedAcks) error {
	batches, named := map[uuid.UUID]*ackIndex{}, map[string]bool{}
	var settlesRest, reopensRest bool
	for i := range posted {
		p := &posted[i]
		id, err := uuid.Parse(p.BatchID)
		if err != nil {
			return err
		}
		if batches[id] == nil {
			batches[id] = new(ackIndex)
		}
		batches[id].add(&p.Acknowledgements, j.clean)
		for _, ack := range p.Records {
			named[ack.ID] = true
		}
		settlesRest = settlesRest || p.Rest == destinations.AckAccepted
		reopensRest = reopensRest || p.Rest != destinations.AckAccepted && p.Rest != ""
	}

	return j.write(ctx, func(s *session) error {
		now := j.Clock.Now()
		apply := func(c *lake.Candidate) bool {
			e := &c.Entry
			acks := batches[e.BatchID]
			if acks == nil || e.State == lake.Unsent {
				return false
			}
			ack, ok := acks.find(string(c.ID), e)
			// A rest is what the batch's own answer and later posts did not name.
			// If that answer was lost, this record may be one that it named.
			if !ok || ack.ID == "" && e.State == lake.Owed && ack.Status != destinations.AckRetry {
				return false
			}
			acknowledge(e, ack, true, now)
			// The stream's position may have passed a change to this record
			// while its entry was unsettled, so settling it could hide that.
			if !e.Unsettled() && s.decide(c).action != leave {
				e.State = lake.Owed
			}
			return true
		}
		// The ledger is not indexed by batch, so a rest is found by walking.
		if reopensRest {
			return s.rewrite(ctx, s.everything, apply)
		}
		if err := s.rewrite(ctx, s.these(slices.Sorted(maps.Keys(named))), apply); err != nil || !settlesRest {
			return err
		}
		return s.rewrite(ctx, s.view.Unsettled, func(c *lake.Candidate) bool { return !named[string(c.ID)] && apply(c) })
	})
}
