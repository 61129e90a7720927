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

// deliverAll sends what is owed, and moves the stream on as far as it got.
func (s *session) deliverAll(ctx context.Context, t *tally) error {
	dataset := s.view.Dataset()
	wanted := func(*lake.Candidate) bool { return true }
	if s.state.Rekeys != dataset.Rekeys {
		// An old key and a new one may be the same thing to the receiver, so
		// no new key is sent until every old one is gone.
		if _, err := s.deliver(ctx, t, func(c *lake.Candidate) bool { return c.Deleted }); err != nil || s.Probe && t.requests > 0 {
			return err
		}
		if t.leftOwed > 0 {
			return run.Errorf(run.BlameDestination, run.CodeRecordsFailed,
				"%d deletes of the dataset's old keys were not accepted, and no record is sent under its new key until they are. The first: %s", t.leftOwed, t.report.Failures[0])
		}
		if waiting, err := s.deletesAwaitAck(ctx); err != nil || waiting {
			t.report.Notices = append(t.report.Notices, "no record is sent under the dataset's new key until a load finds the old keys' deletes acknowledged")
			return err
		}
		wanted = func(c *lake.Candidate) bool { return !c.Deleted }
	}

	got, err := s.deliver(ctx, t, wanted)
	next := s.state
	if got >= throughChanged {
		next.Position = dataset.Seq
	}
	if got == throughAll {
		next.Rekeys = dataset.Rekeys
		next.InDoubt = next.InDoubt && dataset.Restored // Until then the lake may lack records that were sent.
	}
	if next == s.state {
		return err
	}
	lasting, cancel := outlast(ctx)
	defer cancel()
	return errors.Join(err, s.ledger.Advance(lasting, next))
}

// deletesAwaitAck reports whether a delete may yet have to be sent again.
func (j *Job) deletesAwaitAck(ctx context.Context) (waiting bool, err error) {
	err = j.read(ctx, func(s *session) error {
		return stopEarly(s.view.Unsettled(ctx, func(c *lake.Candidate) error {
			if waiting = c.Entry.Deleted && c.Entry.State == lake.AwaitingAck; waiting {
				return errEnough
			}
			return nil
		}))
	})
	return waiting, err
}

// reach is how far a load got with marking, which is all that the stream's
// position depends on: a marked record is owed until it is accepted.
type reach uint8

const (
	notFar reach = iota
	throughChanged
	throughAll
)

// deliver walks the wanted candidates on this goroutine, while senders take
// the windows that it has marked and a recorder stores their outcomes.
func (s *session) deliver(ctx context.Context, t *tally, wanted func(*lake.Candidate) bool) (reach, error) {
	going, halt := context.WithCancelCause(ctx)
	defer halt(nil)
	recorder := startRecorder(ctx, s.ledger, halt, t.progress)
	senders := s.startSenders(ctx, going, halt, t, recorder)
	marker := newMarker(s, senders)
	started := s.Clock.Now()

	take := func(c *lake.Candidate) error {
		if !wanted(c) {
			return nil
		}
		v := s.decide(c)
		switch v.action {
		case leave:
			return nil
		case send:
			return marker.add(going, c, &v)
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
		if err := s.changed(going, take); err != nil {
			return err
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
