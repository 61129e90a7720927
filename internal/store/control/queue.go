package control

import (
	"iter"
	"strconv"

	"github.com/waybill/waybill/internal/run"
)

// A queued run waits in a lane, with the runs that compete with it for the same
// slots. Within a lane providers take turns: a provider's runs get the turns
// 5, 6, 7…, and a newcomer starts at the turn that is now at the head, so its
// first run is next however many the others have queued.
//
// No query here reads more rows than it returns, which keeps the cost of a
// burst in step with its size.

// Active is the little of a queued or running run that decides what may start.
type Active struct {
	ID, Subject, Node, Provider      string
	Kind                             run.Kind
	Status                           run.Status
	Seq, TriggerSeq, WaitsUpTo, Turn int64
	Lane                             string
}

func (t *Tx) active(conditions string, args ...any) []Active {
	return rows(t, func(a *Active) []any {
		return []any{&a.ID, &a.Subject, &a.Node, &a.Provider, &a.Kind, &a.Status, &a.Seq, &a.TriggerSeq, &a.WaitsUpTo, &a.Turn, &a.Lane}
	}, `SELECT id, subject, node, provider, kind, status, seq, trigger_seq, waits_up_to, turn, lane FROM waybill_runs WHERE `+conditions, args...)
}

// ActiveRuns lists every run that has not ended, oldest first.
func (t *Tx) ActiveRuns() []Active { return t.active(`ended_at IS NULL ORDER BY +seq`) }

// Running lists the runs under way.
func (t *Tx) Running() []Active { return t.active(`status = 'running'`) }

// ActiveOf lists a subject's runs that have not ended.
func (t *Tx) ActiveOf(kind run.Kind, subject string) []Active {
	return t.active(`ended_at IS NULL AND kind = $1 AND subject = $2`, string(kind), subject)
}

// Enqueue gives a new run, which is stored, its place in a lane. One that others
// wait for shares its provider's last turn, so that they do not block the head
// of the lane meanwhile.
func (t *Tx) Enqueue(r *Run, lane string, awaited bool) {
	turn := first(values[int64](t, `SELECT turn FROM waybill_runs WHERE status = 'queued' AND lane = $1 ORDER BY turn LIMIT 1`, lane))
	last := values[int64](t, `SELECT turn FROM waybill_runs WHERE status = 'queued' AND provider = $1 AND lane = $2 ORDER BY turn DESC LIMIT 1`, r.ProviderID, lane)
	if len(last) > 0 && awaited {
		turn = last[0]
	} else if len(last) > 0 {
		turn = last[0] + 1
	}
	t.exec(`UPDATE waybill_runs SET lane = $2, turn = $3 WHERE seq = $1`, r.Seq, lane, turn)
}

// Lanes lists those in which a run is queued. Runs from format 1 are in the lane "".
func (t *Tx) Lanes() (lanes []string) {
	for next := values[string](t, `SELECT lane FROM waybill_runs WHERE status = 'queued' AND lane >= '' ORDER BY lane LIMIT 1`); len(next) > 0; {
		lanes = append(lanes, next[0])
		next = values[string](t, `SELECT lane FROM waybill_runs WHERE status = 'queued' AND lane > $1 ORDER BY lane LIMIT 1`, next[0])
	}
	return lanes
}

// Queued yields a lane's runs in turn, reading them as they are asked for.
func (t *Tx) Queued(lane string) iter.Seq[Active] {
	return func(yield func(Active) bool) {
		var last Active
		for size := 8; ; size = min(4*size, 1024) {
			page := t.active(`status = 'queued' AND lane = $1 AND (turn, seq) > ($2, $3) ORDER BY turn, seq LIMIT `+strconv.Itoa(size), lane, last.Turn, last.Seq)
			for _, last = range page {
				if !yield(last) {
					return
				}
			}
			if len(page) < size {
				return
			}
		}
	}
}
