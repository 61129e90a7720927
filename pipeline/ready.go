package pipeline

import (
	"slices"

	"github.com/waybill/waybill/internal/engine/setup"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/store/jobs"
)

type subject struct {
	kind run.Kind
	name string
}

// board is the work that is queued and under way, as one node sees it. It
// decides which runs may start there.
type board struct {
	*setup.Setup
	node   string
	queued []control.Active // oldest first
	active map[subject][]control.Active
	busy   map[subject]bool
	// extracts counts this node's; loads, by destination, everybody's.
	extracts int
	loads    map[string]int
	// hosts says which node is sending to a destination. While one is, no other
	// may, and so a destination's limits hold across a cluster.
	hosts map[string]string
}

func (e *Engine) newBoard(s *setup.Setup, node string, runs []control.Active, inboxes []control.Inbox) *board {
	b := &board{Setup: s, node: node, active: map[subject][]control.Active{}, busy: map[subject]bool{}, loads: map[string]int{}, hosts: map[string]string{}}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, r := range runs {
		switch {
		case r.Status == run.Running:
			b.occupy(r, r.Node)
		case e.serving() || e.adopted[r.ID]:
			b.queued = append(b.queued, r)
		default:
			continue
		}
		b.active[subject{r.Kind, r.Subject}] = append(b.active[subject{r.Kind, r.Subject}], r)
	}
	for _, inbox := range inboxes {
		if inbox.Node != "" {
			b.busy[subject{run.Load, inbox.Stream}] = true
		}
	}
	return b
}

func (b *board) occupy(r control.Active, node string) {
	b.busy[subject{r.Kind, r.Subject}] = true
	if r.Kind == run.Extract && node == b.node {
		b.extracts++
	}
	if stream := b.Stream(r.Subject); r.Kind == run.Load && stream != nil {
		b.loads[stream.Destination]++
		b.hosts[stream.Destination] = node
	}
}

// ready reports whether a queued run may start on this node now.
func (b *board) ready(r control.Active) bool {
	if !b.Has(r.Kind, r.Subject) || b.busy[subject{r.Kind, r.Subject}] {
		return false
	}
	if r.Kind == run.Extract {
		return b.extracts < b.Config.Server.MaxConcurrentRuns && !b.waitsForChild(r)
	}
	// Loads are bounded by destination, so that a slow one holds up no other.
	stream := b.Stream(r.Subject)
	if host := b.hosts[stream.Destination]; host != "" && host != b.node || b.loads[stream.Destination] >= b.Config.Server.MaxConcurrentRuns {
		return false
	}
	awaited := func(other control.Active) bool { return other.TriggerSeq <= r.WaitsUpTo }
	for _, earlier := range stream.Earlier {
		if slices.ContainsFunc(b.active[subject{run.Load, earlier.Name}], awaited) ||
			earlier.Dataset != stream.Dataset && slices.ContainsFunc(b.active[subject{run.Extract, earlier.Dataset}], awaited) {
			return false
		}
	}
	return true
}

// waitsForChild holds an extract back while one triggered with it is going to
// ask for it anyway; see ChildrenFirst.
func (b *board) waitsForChild(r control.Active) bool {
	for _, child := range b.Dataset(r.Subject).NeededBy {
		if slices.ContainsFunc(b.active[subject{run.Extract, child.Name}], func(other control.Active) bool {
			return other.TriggerSeq == r.TriggerSeq && other.Seq < r.Seq
		}) {
			return true
		}
	}
	return false
}

// startable returns the runs that are ready, by where they may start.
func (b *board) startable(sharing bool) (anywhere, here []jobs.Job) {
	for _, r := range b.queued {
		if !b.ready(r) {
			continue
		}
		job, node := jobs.Job{Kind: jobs.Run, ID: r.ID}, b.node
		if !sharing || r.Kind == run.Load && b.hosts[b.Stream(r.Subject).Destination] != "" {
			here = append(here, job)
		} else if anywhere = append(anywhere, job); r.Kind == run.Load {
			node = "whoever takes it" // The destination's other loads wait, to follow it there.
		}
		b.occupy(r, node)
	}
	return anywhere, here
}
