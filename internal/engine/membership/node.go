// Package membership is a process's place among those that work on one state:
// who it is, who else is alive, and the lease and fences that keep a node which
// was given up from writing. In a state folder, which has one owner, most of
// its answers are trivial.
package membership

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jonboulle/clockwork"

	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/store/lake"
)

// Options describe the process.
type Options struct {
	Control control.Store
	Lake    lake.Lake
	Clock   clockwork.Clock
	// PublicURL is empty for a command, which does only what it is asked to.
	PublicURL string
	// Shared is true if other processes work on the same state.
	Shared bool
	// Lease is 0 for the default.
	Lease time.Duration
}

// Member is safe for concurrent use.
type Member struct {
	options  Options
	node     atomic.Pointer[Node]
	remote   remoteLake                // nil for a lake in a folder
	outageAt atomic.Pointer[time.Time] // when the lake last did not answer; nil once it has
}

// Node is the process's identity in the control store. Its context ends when
// its work must; a process that finds it was given up joins again as another.
type Node struct {
	ID      string
	Context context.Context
	End     context.CancelCauseFunc
	// watchdog ends a node of a shared state that fails to renew its lease.
	watchdog clockwork.Timer
}

// New returns a member that has yet to join.
func New(options Options) *Member {
	options.Lease = cmp.Or(options.Lease, defaultLease)
	m := &Member{options: options}
	if options.Shared {
		m.remote, _ = options.Lake.(remoteLake)
	}
	return m
}

// Node returns the present identity.
func (m *Member) Node() *Node { return m.node.Load() }

// Serves reports whether the process is a server.
func (m *Member) Serves() bool { return m.options.PublicURL != "" }

// Join takes a new identity. register must store it, by calling add within an update.
func (m *Member) Join(register func(add func(*control.Tx)) error) error {
	self := &Node{ID: uuid.Must(uuid.NewV7()).String()}
	self.Context, self.End = context.WithCancelCause(context.Background())
	if m.options.Shared {
		self.watchdog = m.options.Clock.AfterFunc(m.patience(), func() { self.End(ErrLeaseLost) })
		context.AfterFunc(self.Context, func() { self.watchdog.Stop() })
	}
	m.node.Store(self)
	err := register(func(tx *control.Tx) {
		tx.AddNode(self.ID, m.options.PublicURL, m.options.Clock.Now().Add(m.options.Lease))
	})
	if err != nil {
		self.End(ErrLeaseLost)
	}
	return err
}

// Holds reports whether a node still has its lease. It is checked before every claim.
func Holds(tx *control.Tx, node string) bool {
	return slices.ContainsFunc(tx.Nodes(), func(n control.Node) bool { return n.ID == node })
}

// Alive reports whether a node may still be at work. A state folder has one
// owner, so there any other node is dead.
func (m *Member) Alive(n control.Node) bool {
	return n.ID == m.Node().ID || m.options.Shared && n.ExpiresAt > m.options.Clock.Now().UnixMicro()
}

// DefersToServer reports whether this is a command beside a cluster's live
// server. It then leaves recovery and alerts to the server, whose config is
// the one that counts.
func (m *Member) DefersToServer(nodes []control.Node) bool {
	return !m.Serves() && slices.ContainsFunc(nodes, func(n control.Node) bool { return n.PublicURL != "" && m.Alive(n) })
}

// PublicURL returns where acknowledgements can be posted, or "" if no server runs.
func (m *Member) PublicURL(tx *control.Tx) string {
	if m.Serves() {
		return m.options.PublicURL
	}
	for _, n := range tx.Nodes() {
		if n.PublicURL != "" {
			return n.PublicURL
		}
	}
	return ""
}
