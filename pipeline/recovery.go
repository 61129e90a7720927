package pipeline

import (
	"slices"
	"time"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/store/jobs"
)

// unknownGrace is how long a run whose subject this config lacks is left for a
// node whose config may be newer.
const unknownGrace = 10 * time.Minute

// orphans is work that is claimed and that nobody is doing.
type orphans struct {
	nodes, runs, deliveries []string
	inboxes                 []control.Inbox
	// unknown are queued runs of subjects that the config lacks.
	unknown []string
}

// defersToServer reports whether this is a command beside a cluster's live
// server. It then leaves recovery and alerts to the server, whose config is
// the one that counts.
func (e *Engine) defersToServer(nodes []control.Node) bool {
	return e.options.Shared && !e.serving() && slices.ContainsFunc(nodes, func(n control.Node) bool {
		return n.PublicURL != "" && n.ExpiresAt > e.now().UnixMicro()
	})
}

func (e *Engine) findOrphans(s *setup, found survey) (o orphans) {
	self, alive := e.node.Load().id, map[string]bool{}
	defers := e.defersToServer(found.nodes)
	for _, n := range found.nodes {
		// A state folder has one owner, so there any other node is dead.
		if alive[n.ID] = n.ID == self || e.options.Shared && n.ExpiresAt > e.now().UnixMicro(); !alive[n.ID] && !defers {
			o.nodes = append(o.nodes, n.ID)
		}
	}
	// This node's own claim is an orphan if the write that should have ended it failed.
	lost := func(node string, kind jobs.Kind, id string) bool {
		return node != "" && (!alive[node] && !defers || node == self && e.task(kind, id) == nil)
	}
	loading := map[string]bool{}
	for _, r := range found.runs {
		switch {
		case lost(r.Node, jobs.Run, r.ID):
			o.runs = append(o.runs, r.ID)
		case r.Status == run.Queued && !defers && !s.has(r.Kind, r.Subject):
			o.unknown = append(o.unknown, r.ID)
		case r.Kind == run.Load && r.Node != "":
			loading[r.Node+r.Subject] = true
		}
	}
	for _, d := range found.deliveries {
		if lost(d.Node, jobs.Delivery, d.ID) {
			o.deliveries = append(o.deliveries, d.ID)
		}
	}
	for _, inbox := range found.inboxes {
		if lost(inbox.Node, jobs.Acks, inbox.Stream) && !loading[inbox.Node+inbox.Stream] {
			o.inboxes = append(o.inboxes, inbox)
		}
	}
	return o
}

func (e *Engine) hasOrphans(s *setup, found survey) bool {
	o := e.findOrphans(s, found)
	return len(o.nodes)+len(o.runs)+len(o.deliveries)+len(o.inboxes)+len(o.unknown) > 0
}

func (t *txn) recoverOrphans() {
	o := t.engine.findOrphans(t.setup, t.engine.survey(t.Tx))
	for _, id := range o.nodes {
		t.RemoveNode(id)
	}
	for _, inbox := range o.inboxes {
		t.ReleaseAcks(inbox.Stream, inbox.Node)
	}
	for _, id := range o.deliveries {
		if d := t.Delivery(id); d != nil {
			d.Node = ""
			t.PutDelivery(d)
		}
	}
	for _, id := range o.unknown {
		if r := t.Run(id); r != nil && (!t.engine.options.Shared || t.now.Sub(r.SubmittedAt) > unknownGrace) {
			t.end(r, run.Cancelled, run.Errorf(run.BlameConfig, run.CodeCancelled, "the config no longer has its %s", noun(r.Kind)))
		}
	}
	for _, id := range o.runs {
		if r := t.Run(id); r != nil {
			t.finish(r, run.Report{Counts: r.Counts}, run.Errorf(run.BlameWaybill, run.CodeInterrupted, "the process ended, or lost its store, before the %s did", r.Kind))
		}
	}
}
