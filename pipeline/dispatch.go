package pipeline

import (
	"context"
	"time"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/store/jobs"
)

// alertConcurrency is how many deliveries to one alert are sent at a time.
const alertConcurrency = 4

// nudge has the dispatcher look again.
func (e *Engine) nudge() {
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

// dispatchLoop steps when nudged, and on every whole second for what is timed.
func (e *Engine) dispatchLoop(ctx context.Context) {
	for {
		_, err := e.step(ctx, false)
		e.complain("work could not be dispatched", err)
		now := e.clock.Now()
		tick := e.clock.NewTimer(now.Truncate(time.Second).Add(time.Second).Sub(now))
		select {
		case <-e.wake:
		case <-tick.Chan():
		case <-ctx.Done():
		}
		if tick.Stop(); ctx.Err() != nil {
			return
		}
	}
}

// Settle returns once nothing is under way on this node and nothing that it
// may start is due, alerts included.
func (e *Engine) Settle(ctx context.Context) error {
	if err := e.finishWork(ctx); err != nil {
		return err
	}
	if err := e.watch(ctx, true); err != nil {
		return err
	}
	return e.finishWork(ctx)
}

func (e *Engine) finishWork(ctx context.Context) error {
	for {
		e.mu.Lock()
		changed, idle := e.changed, len(e.working) == 0
		e.mu.Unlock()
		acted, err := e.step(ctx, true)
		if err != nil {
			return err
		}
		e.mu.Lock()
		idle = idle && len(e.working) == 0 // The dispatcher may have started something meanwhile.
		e.mu.Unlock()
		select {
		case <-changed:
			continue
		default:
		}
		if idle && !acted {
			return nil
		}
		select {
		case <-changed:
		case <-time.After(pollInterval): // Another node may be doing the work.
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// pollInterval is how soon a waiter notices what another process has done.
const pollInterval = 200 * time.Millisecond

// survey is what a step reads.
type survey struct {
	nodes      []control.Node
	runs       []control.Active
	inboxes    []control.Inbox
	deliveries []control.DueDelivery
	due        []*control.Subject
}

func (e *Engine) survey(tx *control.Tx) survey {
	s := survey{nodes: tx.Nodes(), runs: tx.ActiveRuns(), inboxes: tx.Inboxes(), deliveries: tx.DueDeliveries(e.now(), alertConcurrency)}
	if e.serving() {
		s.due = tx.DueSubjects(e.now())
	}
	return s
}

// step starts whatever is ready, and reports whether there was anything.
func (e *Engine) step(ctx context.Context, settling bool) (acted bool, err error) {
	e.stepMu.Lock()
	defer e.stepMu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	var found survey
	if err := e.view(ctx, func(tx *control.Tx) { found = e.survey(tx) }); err != nil {
		return false, err
	}
	e.mu.Lock()
	draining, alerting := e.draining, settling || e.serving() || len(e.adopted) > 0
	e.mu.Unlock()
	if draining {
		return false, nil
	}
	s := e.setup.Load()
	alerting = alerting && !e.member.DefersToServer(found.nodes)
	if e.hasOrphans(s, found) || len(known(s, found.due)) > 0 {
		err := e.update(ctx, func(t *txn) error {
			t.recoverOrphans()
			if e.serving() {
				t.fireSchedules()
			}
			found = e.survey(t.Tx)
			return nil
		})
		if err != nil {
			return false, err
		}
	}

	var anywhere, here []jobs.Job
	b := e.newBoard(s, e.member.Node().ID, found.runs, found.inboxes)
	if e.member.LakeIsBack(ctx) {
		anywhere, here = b.startable(e.options.Queue != nil)
	}
	for _, inbox := range found.inboxes {
		if e.serving() && s.Stream(inbox.Stream) != nil && !b.busy[subject{run.Load, inbox.Stream}] {
			anywhere = append(anywhere, jobs.Job{Kind: jobs.Acks, ID: inbox.Stream})
		}
	}
	for _, d := range found.deliveries {
		if alerting && d.Node == "" {
			anywhere = append(anywhere, jobs.Job{Kind: jobs.Delivery, ID: d.ID})
		}
	}
	acted = len(anywhere)+len(here) > 0
	unshared, err := e.offer(ctx, anywhere)
	for _, job := range append(unshared, here...) {
		e.take(job)
	}
	return acted, err
}
