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
func (e *Engine) nudge() { signal(e.wake) }

// signal does not wait, since one signal that is pending says as much as two.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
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

// survey is the work that is claimed or due.
type survey struct {
	nodes      []control.Node
	runs       []control.Active // those under way
	inboxes    []control.Inbox
	deliveries []control.DueDelivery
}

func (e *Engine) survey(tx *control.Tx) survey {
	return survey{nodes: tx.Nodes(), runs: tx.Running(), inboxes: tx.Inboxes(), deliveries: tx.DueDeliveries(e.now(), alertConcurrency)}
}

// agenda is what a step finds to do.
type agenda struct {
	anywhere, here []jobs.Job
	// These call for an update: see doChores.
	chores, unknown bool
}

func (e *Engine) findWork(ctx context.Context, settling bool) (a agenda, err error) {
	lakeIsBack := e.member.LakeIsBack(ctx)
	e.mu.Lock()
	alerting := settling || e.serving() || len(e.adopted) > 0
	e.mu.Unlock()
	err = e.view(ctx, func(tx *control.Tx) {
		s, found := e.catchUp(tx), e.survey(tx)
		b := e.newBoard(tx, s, e.member.Node().ID, found.runs, found.inboxes)
		if lakeIsBack {
			a.anywhere, a.here = b.startable(e.options.Queue != nil)
		}
		for _, inbox := range found.inboxes {
			if e.serving() && s.Stream(inbox.Stream) != nil && !b.busy[subject{run.Load, inbox.Stream}] {
				a.anywhere = append(a.anywhere, jobs.Job{Kind: jobs.Acks, ID: inbox.Stream})
			}
		}
		defers := e.member.DefersToServer(found.nodes)
		for _, d := range found.deliveries {
			if alerting && !defers && d.Node == "" {
				a.anywhere = append(a.anywhere, jobs.Job{Kind: jobs.Delivery, ID: d.ID})
			}
		}
		a.unknown = b.unknown && !defers
		a.chores = e.hasOrphans(found) || e.serving() && (e.plannedAmong != e.configsOf(found.nodes) || len(known(s, tx.DueSubjects(e.now()))) > 0)
	})
	return a, err
}

func (e *Engine) doChores(ctx context.Context, unknown bool) error {
	var among string
	err := e.update(ctx, func(t *txn) error {
		t.recoverOrphans()
		if unknown {
			t.cancelUnknown()
		}
		if e.serving() {
			among = t.replan()
			t.fireSchedules()
		}
		return nil
	})
	if err == nil {
		e.plannedAmong = among
	}
	return err
}

// step starts whatever is ready, and reports whether there was anything.
func (e *Engine) step(ctx context.Context, settling bool) (acted bool, err error) {
	e.stepMu.Lock()
	defer e.stepMu.Unlock()
	if e.isDraining() {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	work, err := e.findWork(ctx, settling)
	if err == nil && (work.chores || work.unknown) {
		if err = e.doChores(ctx, work.unknown); err == nil {
			work, err = e.findWork(ctx, settling)
		}
	}
	if err != nil {
		return false, err
	}
	unshared, err := e.offer(ctx, work.anywhere)
	for _, job := range append(unshared, work.here...) {
		e.take(job)
	}
	return len(work.anywhere)+len(work.here) > 0, err
}
