//go:build unix

package main

import (
	"database/sql"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/testkit/rig"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

// testCluster is real processes that reach their databases through links that
// a test can cut. It reads the control store directly, to learn who does what.
type testCluster struct {
	*folder
	receiver             *rig.Receiver
	postgres, clickhouse *testserver.Link
	control              *control.DB
	nodes                []*server
}

// newTestCluster starts no node. The config's sections may name ${RECEIVER} and the source "drop".
func newTestCluster(t *testing.T, lease time.Duration, sections string) *testCluster {
	c := &testCluster{receiver: rig.NewReceiver(t)}
	direct := testserver.Postgres(t)
	var postgres, clickhouse string
	c.postgres, postgres = testserver.ProxyURL(t, direct)
	c.clickhouse, clickhouse = testserver.ProxyURL(t, testserver.ClickHouseHTTP(t))
	c.folder = newFolder(t, fmt.Sprintf(`
state: {postgres: %q, clickhouse: %q, lease: %s}
server: {listen: "127.0.0.1:0", api_key: "${WAYBILL_API_KEY}"}
sources: {drop: {vendor: files, url: drop}}
%s`, postgres, clickhouse, lease, sections))
	c.Env = []string{"RECEIVER=" + c.receiver.URL}

	db, err := sql.Open("pgx", direct)
	must(t, err)
	db.SetMaxIdleConns(0) // None goes stale in a restart.
	c.control, err = control.OpenPostgres(t.Context(), db)
	must(t, err)
	t.Cleanup(func() { _ = c.control.Close() })
	return c
}

func (c *testCluster) addNode() *server {
	c.nodes = append(c.nodes, c.Serve())
	return c.nodes[len(c.nodes)-1]
}

func (c *testCluster) view(read func(*control.Tx)) {
	c.t.Helper()
	must(c.t, c.control.View(c.t.Context(), func(tx *control.Tx) error { read(tx); return nil }))
}

func (c *testCluster) stored(id string) (r *control.Run) {
	c.view(func(tx *control.Tx) { r = tx.Run(id) })
	return r
}

// host returns the node that a run is under way on, with its ID, or nil.
func (c *testCluster) host(runID string) (host *server, id string) {
	c.view(func(tx *control.Tx) {
		id = tx.Run(runID).Node
		for _, n := range tx.Nodes() {
			if i := slices.IndexFunc(c.nodes, func(s *server) bool { return s.URL == n.PublicURL }); n.ID == id && i >= 0 {
				host = c.nodes[i]
			}
		}
	})
	return host, id
}

func (c *testCluster) until(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			for _, n := range c.nodes {
				logs := n.Logs()
				c.t.Logf("%s:\n%s", n.URL, logs[max(0, len(logs)-4000):])
			}
			c.t.Fatalf("waited in vain until %s", what)
		}
	}
}

func loadOf(r *rig.Request) string { return r.Header.Get("X-Waybill-Load-Id") }

func TestClusterTakesCommandsWithOrWithoutAServer(t *testing.T) {
	c := newTestCluster(t, 20*time.Second, `
datasets: {users: {source: drop, glob: users.csv, primary_key_column: id}}
destinations: {hook: {type: webhook_batch, request_template: {uri: "${RECEIVER}"}, signature: none}}
streams: {out: {dataset: users, destination: hook}}
`)
	for i, file := range []string{"id,name\n1,Ada\n", "id,name\n1,Ada\n2,Grace\n"} {
		if i > 0 {
			c.addNode()
		}
		c.Write("drop/users.csv", file)
		c.OK("run")
		if sent := rig.IDs(c.receiver.Take()); !slices.Equal(sent, []string{fmt.Sprint(i + 1)}) {
			t.Errorf("with %d servers, the command ended with %v sent", i, sent)
		}
		c.view(func(tx *control.Tx) {
			if nodes := tx.Nodes(); len(nodes) != i {
				t.Errorf("with %d servers, the nodes left are %v", i, nodes)
			}
		})
	}
}
