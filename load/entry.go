package load

import (
	"time"

	"github.com/waybill/waybill/internal/store/lake"
)

// mark returns the entry of a record that is about to be sent. It assumes the
// worst: that the request arrives and its answer does not.
func (r *rules) mark(e lake.Entry, v *verdict, now int64) lake.Entry {
	if r.isNewVersion(&e, v) {
		e.Version = max(e.Version+1, now)
	}
	e.State, e.Output, e.Deleted, e.Generation = lake.Owed, v.output, v.deleted, r.generation
	e.Reached, e.Resend, e.Unmapped, e.Acked = true, false, false, false
	return e
}

// isNewVersion is true too of one that the receiver has spoken of, so that an
// old word on it cannot be taken for the answer to a new request.
func (r *rules) isNewVersion(e *lake.Entry, v *verdict) bool {
	return e.State == lake.Unsent || e.Resend || e.Acked || e.Generation != r.generation || e.Output != v.output || e.Deleted != v.deleted
}

// mayHold reports whether the destination may hold the record before a load.
// A delete that is not acknowledged may yet turn out not to have been applied,
// and once the record is marked again that news would be ignored.
func (r *rules) mayHold(e *lake.Entry) bool {
	return e.Reached || r.doubts(e) || r.Acknowledges && e.Deleted && e.State == lake.Delivered && !e.Acked
}

// unsent returns the entry of a record for which nothing is sent.
func unsent(e lake.Entry, v *verdict, now time.Time) lake.Entry {
	if v.action == fail {
		e.Unmapped, e.FailedAt = true, max(e.FailedAt+1, now.UnixMicro())
		e.Code, e.Message = v.problem.Code, v.problem.Message
		reopenIfUnmapped(&e)
		return e
	}
	if v.action == drop {
		e.State, e.Resend = lake.Unsent, false
	}
	e.Unmapped, e.FailedAt, e.Code, e.Message = false, 0, "", ""
	return e
}

// reopenIfUnmapped makes a rejected record owed while it cannot be mapped. The
// entry keeps one cause, which goes when the record is mended, so the receiver
// must then be asked again.
func reopenIfUnmapped(e *lake.Entry) {
	if e.Unmapped && e.State == lake.Rejected {
		e.State = lake.Owed
	}
}
