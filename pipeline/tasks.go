package pipeline

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/jobs"
)

// task is a job in this process's hands.
type task struct {
	jobs.Job
	node   string
	ctx    context.Context
	cancel context.CancelCauseFunc
	counts atomic.Pointer[run.Counts]
}

// errNotNow means that a job's work is done, taken or not ready after all.
var errNotNow = errors.New("the job cannot be claimed now")

// take sets a job going.
func (e *Engine) take(job jobs.Job) {
	if t := e.begin(job); t != nil {
		go e.carryOut(t)
	}
}

// begin returns nil if the job is in hand already, or the node can do no
// work: it is stopping, has lost its lease, or waits for the lake.
func (e *Engine) begin(job jobs.Job) *task {
	e.mu.Lock()
	defer e.mu.Unlock()
	self := e.member.Node()
	needsLake := job.Kind != jobs.Delivery
	if e.draining || e.working[job] != nil || self.Context.Err() != nil || needsLake && e.member.WaitsForLake() {
		return nil
	}
	t := &task{Job: job, node: self.ID}
	t.ctx, t.cancel = context.WithCancelCause(self.Context)
	e.working[job] = t
	e.workers.Add(1)
	return t
}

func (e *Engine) carryOut(t *task) {
	defer e.workers.Done()
	err := run.Protect(func() error {
		e.refresh(t.ctx)
		switch t.Kind {
		case jobs.Run:
			return e.doRun(t)
		case jobs.Acks:
			return e.member.AsOutage(e.doAcks(t))
		default:
			return e.doDelivery(t)
		}
	})
	t.cancel(nil)

	e.mu.Lock()
	delete(e.working, t.Job)
	// After a failure the next tick is soon enough; at once would be a busy loop.
	if err == nil {
		close(e.changed)
		e.changed = make(chan struct{})
		e.nudge()
	}
	e.mu.Unlock()
	if !errors.Is(err, errNotNow) {
		e.complain("a job failed: "+string(t.Kind), err)
	}
}

func (e *Engine) task(kind jobs.Kind, id string) *task {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.working[jobs.Job{Kind: kind, ID: id}]
}

// callOff stops a run, if it is under way here.
func (e *Engine) callOff(id string) {
	if t := e.task(jobs.Run, id); t != nil {
		t.cancel(errCancelled)
	}
}

func (e *Engine) isDraining() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.draining
}
