package pipeline

import (
	"fmt"
	"slices"
	"time"

	"github.com/waybill/waybill/internal/alerts"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
)

// noteSequel stores what a load found that bears on later runs.
func (t *txn) noteSequel(r *control.Run, status run.Status, sequel run.Sequel) {
	subject := t.Subject(run.Load, r.StreamID)
	if sequel.Reach != "" {
		subject.Reach = sequel.Reach
	}
	if sequel.AcksOverdue > 0 || status.Finished() && !r.Probe {
		subject.AcksOverdue = sequel.AcksOverdue
	}
	t.PutSubject(subject)
	if !sequel.HeldUntil.IsZero() {
		t.hold(r.StreamID, sequel.HeldUntil)
	}
}

// tellOverdue raises one event for all the time-outs of an incident.
func (t *txn) tellOverdue(s *control.Standing) {
	if !t.Has(s.Kind, s.Name) {
		return
	}
	overdue := t.troubles(s).Find(run.AckTimeout)
	if overdue == nil || slices.Contains(s.Told, alerts.StreamAcksOverdue) {
		return
	}
	t.tell(s.Subject, alerts.StreamAcksOverdue, fmt.Sprintf("Acknowledgements of stream %s are overdue", s.Name), overdue)
	s.Told = append(s.Told, alerts.StreamAcksOverdue)
	t.PutSubject(s.Subject)
}

// hold keeps a stream from loading until a time, with all that share its quota:
// the destination's streams or, if its requests name the provider, that one's.
func (t *txn) hold(name string, until time.Time) {
	asked, provider := t.Stream(name), ""
	if asked.To.NamesProvider() {
		provider = asked.Of.Provider()
	}
	for _, name := range t.Streams(provider) {
		if t.Stream(name).To != asked.To {
			continue
		}
		if subject := t.Subject(run.Load, name); subject.HeldUntil == nil || subject.HeldUntil.Before(until) {
			subject.HeldUntil = &until
			t.PutSubject(subject)
		}
	}
}

// endHold loads a stream whose wait is over.
func (t *txn) endHold(subject *control.Subject) {
	subject.HeldUntil = nil
	t.PutSubject(subject)
	if t.whyNoLoad(subject) == nil {
		t.queueLoad(subject.Name, run.LoadOptions{}, 0)
	}
}
