package control

import (
	"time"

	"github.com/waybill/waybill/internal/run"
)

// Subject is the standing of a dataset, whose Kind is run.Extract, or of a stream.
type Subject struct {
	Kind run.Kind `json:"kind"`
	Name string   `json:"name"`

	// Last is the last run that ended, kept here past its retention.
	Last          *run.Run   `json:"last,omitempty"`
	LastSuccessAt *time.Time `json:"last_success_at,omitempty"`
	// Reported is the status of the last run that raised an event, or would have.
	Reported run.Status `json:"reported,omitempty"`
	// Failing is true from a failure until the next success.
	Failing bool `json:"failing,omitempty"`

	// Schedules is what NextRun and NextFull were worked out from.
	Schedules string     `json:"schedules,omitempty"`
	NextRun   *time.Time `json:"next_run,omitempty"`
	NextFull  *time.Time `json:"next_full,omitempty"`

	Paused  bool     `json:"paused,omitempty"`
	Breaker *Breaker `json:"breaker,omitempty"`
	// Waiting is true if a load was called off for a stream that it comes after.
	Waiting bool `json:"waiting,omitempty"`
}

// Breaker is a destination breaker that is set.
type Breaker struct {
	Since time.Time  `json:"since"`
	Cause *run.Error `json:"cause"`
	// Probes counts those made; NextProbe is used only with auto_reset.
	Probes    int       `json:"probes,omitempty"`
	NextProbe time.Time `json:"next_probe"`
}

// DueAt is the next time that something is planned for the subject, or nil.
func (s *Subject) DueAt() *time.Time {
	if s.Breaker != nil {
		return &s.Breaker.NextProbe
	}
	if s.NextRun == nil || s.NextFull != nil && s.NextFull.Before(*s.NextRun) {
		return s.NextFull
	}
	return s.NextRun
}

// Subject returns a blank standing for a name that has none.
func (t *Tx) Subject(kind run.Kind, name string) *Subject {
	if s := first(docs[Subject](t, `SELECT doc FROM waybill_subjects WHERE kind = $1 AND name = $2`, string(kind), name)); s != nil {
		return s
	}
	return &Subject{Kind: kind, Name: name}
}

// PutSubject stores a standing.
func (t *Tx) PutSubject(s *Subject) {
	t.exec(`INSERT INTO waybill_subjects (kind, name, due_at, doc) VALUES ($1, $2, $3, $4)
		ON CONFLICT (kind, name) DO UPDATE SET due_at = $3, doc = $4`, string(s.Kind), s.Name, micros(s.DueAt()), encode(t, s))
}

// DueSubjects lists those whose DueAt has come.
func (t *Tx) DueSubjects(now time.Time) []*Subject {
	return docs[Subject](t, `SELECT doc FROM waybill_subjects WHERE due_at <= $1 ORDER BY due_at, name`, now.UnixMicro())
}
