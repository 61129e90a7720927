package load

import (
	"context"
	"errors"
	"time"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
)

// errEnough ends a walk early, and is not a failure.
var errEnough = errors.New("enough records were taken")

// extent is how far a load got with marking, which is all that the stream's
// position depends on: a marked record is owed until it is accepted.
type extent uint8

const (
	notFar extent = iota
	throughChanged
	throughAll
)

// deliver walks a pass on this goroutine, while senders take
// the windows that it has marked and a recorder stores their outcomes.
func (s *session) deliver(ctx context.Context, t *tally, p pass) (extent, error) {
	going, halt := context.WithCancelCause(ctx)
	defer halt(nil)
	share := s.Budget.Join(int(s.Config.Server.LoadBuffer))
	defer share.Leave()
	recorder := startRecorder(ctx, s.ledger, halt, share, t.progress)
	senders := s.startSenders(ctx, going, halt, t, recorder)
	marker := newMarker(s, senders, share)
	started := s.Clock.Now()

	var v verdict
	take := func(c *lake.Candidate) error {
		if v = s.decide(c); p.wanted != nil && !p.wanted(c, &v) {
			return nil
		}
		if c.Entry.State == lake.AwaitingAck && s.owed(&c.Entry) {
			t.overdue()
		}
		switch v.action {
		case leave:
			return nil
		case send:
			if !s.holds(p, c, &v) {
				return marker.add(going, c, &v)
			}
			t.heldBack(!c.Entry.Deleted)
			if !c.Entry.Unsettled() { // The position is about to pass it.
				c.Entry.State = lake.Owed
				recorder.add(lake.Update{ID: string(c.ID), Entry: c.Entry})
			}
			return nil
		case fail:
			v.problem.RecordID, v.problem.Message = string(c.ID), s.clean(v.problem.Message)
			c.Entry.Reached = s.mayHold(&c.Entry) // The doubt may end before this record is sent.
		default:
		}
		recorder.add(lake.Update{ID: string(c.ID), Entry: unsent(c.Entry, &v, started)})
		if v.action == fail {
			return t.unsendable(v.problem)
		}
		return nil
	}

	got := notFar
	err := run.Protect(func() error { // A panic must not leave the senders waiting.
		if !p.unsettledOnly {
			if err := s.changed(going, take); err != nil {
				return err
			}
		}
		got = throughChanged
		return s.view.Unsettled(going, take)
	})
	if err == nil {
		got = throughAll
	}
	// Records that came before the source breaker's last strike still go.
	if err == nil || run.AsError(err).Code == run.CodeTooManyFailures {
		if failed := marker.flush(going); failed != nil && !errors.Is(failed, errEnough) {
			err = errors.Join(err, failed)
		}
	}
	if marker.unmarked() {
		got = notFar
	}
	senders.wait()
	t.cut = t.cut || marker.cut
	if failed := recorder.stop(); failed != nil {
		return notFar, failed
	}
	if going.Err() != nil && (err != nil || t.leftOwed > 0 || ctx.Err() == nil) {
		return got, context.Cause(going)
	}
	if errors.Is(err, errEnough) {
		err = nil
	}
	return got, err
}

// outlast returns a context for writes that must be made even though the load
// was told to stop: they say what the destination has already accepted.
func outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
}

// maxMessage bounds the text kept with a record, in bytes.
const maxMessage = 1024

// clean makes text from outside fit to be stored and shown.
func (j *Job) clean(text string) string {
	if text == "" {
		return ""
	}
	return run.Excerpt(j.Config.Redact(text), maxMessage)
}
