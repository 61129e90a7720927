package pipeline

import (
	"context"
	"time"

	"github.com/waybill/waybill/internal/store/jobs"
)

// offerPatience is how long a node offers a job before it does it itself. So
// work waits no longer for a queue that fails, or for nodes that take the job
// and then find that they are full or lack its config.
const offerPatience = 2 * time.Second

// offer shares jobs with the other nodes, and returns those to be done here.
// It is called under stepMu.
func (e *Engine) offer(ctx context.Context, ready []jobs.Job) (here []jobs.Job, err error) {
	if e.options.Queue == nil {
		return ready, nil
	}
	var shared []jobs.Job
	now, offers := e.now(), map[jobs.Job]offering{}
	for _, job := range ready {
		o, known := e.offers[job]
		if !known {
			o.first = now
		}
		switch {
		case now.Sub(o.first) >= offerPatience:
			here = append(here, job)
			continue
		case now.Sub(o.last) >= pollInterval: // Steps can come far faster.
			shared, o.last = append(shared, job), now
		}
		offers[job] = o
	}
	if e.offers = offers; len(shared) == 0 {
		return here, nil
	}
	ctx, cancel := context.WithTimeout(ctx, offerPatience)
	defer cancel()
	return here, e.options.Queue.Offer(ctx, shared)
}

// leaveQueue keeps a node that is draining from taking jobs that it would drop.
func (e *Engine) leaveQueue() {
	if e.options.Queue == nil {
		return
	}
	e.stepMu.Lock() // A step that is offering ends first.
	defer e.stepMu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), offerPatience)
	defer cancel()
	e.complain("the job queue did not stop cleanly", e.options.Queue.Stop(ctx))
}

// offering is when this node offered a job.
type offering struct{ first, last time.Time }
