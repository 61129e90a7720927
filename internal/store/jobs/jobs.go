// Package jobs carries work that is ready to a process that will do it.
//
// What is to be done, and by whom it is being done, is in the control store.
// A job only points at it, and whoever takes the job claims the work there
// first. So a job may be lost, repeated or late without harm.
package jobs

import "context"

// Kind is a kind of work.
type Kind string

// The kinds of work, by what a job's ID names.
const (
	Run      Kind = "run"
	Acks     Kind = "acks" // a stream's inbox
	Delivery Kind = "delivery"
)

// Job points at one piece of work.
type Job struct {
	Kind Kind   `json:"kind"`
	ID   string `json:"id"`
}

// Queue shares jobs among the nodes of a cluster.
type Queue interface {
	// Start has this node take jobs. take must only set its job going.
	Start(ctx context.Context, take func(Job)) error
	// Offer queues jobs for any node. The same are offered again and again,
	// by every node, until they are claimed.
	Offer(ctx context.Context, jobs []Job) error
	// Stop takes no more jobs. Offer must not follow.
	Stop(ctx context.Context) error
}
