package main

import (
	"archive/zip"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/waybill/waybill/internal/testkit/rig"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

// shop is a CSV file that the stream `out` sends to a receiver.
type shop struct {
	*folder
	receiver *rig.Receiver
	rows     map[string]string
	config   string
}

// newShop takes further streams of the dataset users into the destination hook.
func newShop(t *testing.T, streams string) *shop {
	s := &shop{receiver: rig.NewReceiver(t), config: `
server: {listen: "127.0.0.1:0"}
sources: {drop: {vendor: files, url: .}}
datasets: {users: {source: drop, glob: users.csv, primary_key_column: id, detect_deletes: true}}
destinations: {hook: {type: webhook_batch, signature: none, request_template: {uri: "${RECEIVER}"}}}
streams:
  out: {dataset: users, destination: hook}
` + streams}
	s.folder = newFolder(t, s.config)
	s.Env = []string{"RECEIVER=" + s.receiver.URL}
	return s
}

func (s *shop) set(rows map[string]string) {
	text := []byte("id,name\n")
	for id, name := range rows {
		text = fmt.Appendf(text, "%s,%s\n", id, name)
	}
	s.rows = rows
	s.Write("users.csv", string(text))
}

func (s *shop) requireEqual(stream string) {
	s.t.Helper()
	want := map[string]string{}
	for id, name := range s.rows {
		want[id] = fmt.Sprintf(`{"id":%q,"name":%q}`, id, name)
	}
	if got := s.receiver.Live(stream); !maps.Equal(got, want) {
		s.t.Fatalf("the receiver of %s has %v, want %v", stream, got, want)
	}
}

func (s *shop) requireQuiet() {
	s.t.Helper()
	s.receiver.Take()
	s.OK("run")
	if sent := rig.IDs(s.receiver.Take()); len(sent) > 0 {
		s.t.Fatalf("a run sent %q, want nothing", sent)
	}
}

// holdRequests has the receiver apply requests and never answer them.
func (s *shop) holdRequests() (arrived func() bool) {
	var seen atomic.Bool
	s.receiver.Script(func(*rig.Request) rig.Reply { seen.Store(true); return rig.Reply{Wait: make(chan struct{})} })
	return seen.Load
}

func clusterState(postgres, clickhouse string) string {
	return fmt.Sprintf("state: {postgres: %q, clickhouse: %q}\n", postgres, clickhouse)
}

func TestReceiversEndRightAfterAnOldBackupIsRestored(t *testing.T) {
	t.Parallel()
	for _, where := range []string{"folder", "cluster"} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			s := newShop(t, "  late: {dataset: users, destination: hook}\n")
			if where == "cluster" {
				s.Write("waybill.yaml", clusterState(testserver.Postgres(t), testserver.ClickHouseHTTP(t))+s.config)
			}
			s.set(map[string]string{"same": "a", "updated": "a", "reverted": "a", "deleted": "a", "back": "a", "twice": "a"})
			s.OK("extract", "users")
			s.OK("load", "out")
			s.set(map[string]string{"same": "a", "updated": "a", "reverted": "a", "deleted": "a", "unsent": "a"})
			s.OK("extract", "users")
			s.OK("load", "out")
			s.OK("backup", "old.zip") // The stream late has no state yet.

			s.set(map[string]string{"same": "a", "updated": "b", "reverted": "b", "new": "a", "back": "a", "twice": "b", "unsent": "a"})
			s.OK("run")
			s.requireEqual("late")
			s.set(map[string]string{"same": "a", "updated": "b", "reverted": "a", "new": "a", "back": "a"})

			s.Run("restore", "old.zip").Exits(1).Says("not empty", "--replace")
			s.OK("restore", "old.zip", "--replace")
			s.OK("load", "out") // Old data goes out under new versions.
			s.OK("run")
			s.requireEqual("out")
			s.requireEqual("late")
			s.requireQuiet()
		})
	}
}

func TestDeletesAfterARestoreDiscloseNothingFilteredAndNeverFail(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	s.Write("waybill.yaml", strings.NewReplacer(
		"type: webhook_batch", `type: webhook_record, delete_template: {uri: "${RECEIVER}/{{.Record.name}}"}`,
		"destination: hook", `destination: hook, filter: 'name != "hidden"'`).Replace(s.config))
	s.set(map[string]string{"kept": "a", "gone": "b", "filtered": "hidden"})
	s.OK("run")
	s.set(map[string]string{"kept": "a", "filtered": "hidden"})
	s.OK("run")
	s.OK("backup", "old.zip")
	s.OK("restore", "old.zip", "--replace")
	s.receiver.Take()
	s.OK("run")
	if sent := rig.IDs(s.receiver.Take()); len(sent) != 2 || strings.Contains(fmt.Sprint(sent), "filtered") {
		t.Errorf("the run sent %q, want kept and the delete of gone", sent)
	}
	s.requireQuiet()
}

func TestBackupOfAServerDoubtsOnlyStreamsThatWereSending(t *testing.T) {
	t.Parallel()
	s := newShop(t, "  idle: {dataset: users, destination: hook}\n")
	s.set(map[string]string{"1": "a"})
	running := s.Serve()
	s.OK("run")
	s.set(map[string]string{"1": "b"})
	s.OK("extract", "users")
	arrived := s.holdRequests()
	running.Call(http.MethodPost, "/import/streams/out/load", "", nil)
	running.Until("a request arrives", arrived)

	s.OK("backup", "live.zip")
	if info, err := os.Stat(s.Path("live.zip")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the archive is %v (%v), want mode 0600", info, err)
	}
	if status := (&server{running.process, running.URL, "wrong"}).Call(http.MethodGet, "/backup", "", nil); status != http.StatusUnauthorized {
		t.Errorf("a wrong key got %d", status)
	}
	s.Run("restore", "live.zip", "--replace").Exits(1).Says("in use")
	running.Kill()
	must(t, os.RemoveAll(s.Path(".waybill")))

	var restored struct {
		Resending []string `json:"resending_streams"`
	}
	s.OK("restore", "live.zip", "--trust-ledger", "--json").JSON(&restored)
	if key := strings.TrimSpace(s.Read(".waybill/api_key")); !slices.Equal(restored.Resending, []string{"out"}) || key != running.Key {
		t.Errorf("got %+v and the key %q, want only out to resend, and %q", restored, key, running.Key)
	}
	s.receiver.Script(nil)
	s.set(map[string]string{"1": "a"}) // Back to what the ledger last saw accepted.
	s.OK("run").Says("idle: succeeded", "nothing sent")
	s.requireEqual("out")
}

func TestBadArchivesAreRefusedAndChangeNothing(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	s.set(map[string]string{"1": "a"})
	s.OK("run")
	s.OK("backup", "good.zip")
	good := s.Read("good.zip")
	archive, err := zip.NewReader(strings.NewReader(good), int64(len(good)))
	must(t, err)
	at, err := archive.File[slices.IndexFunc(archive.File, func(f *zip.File) bool { return f.Name == "control.db" })].DataOffset()
	must(t, err)
	flipped := []byte(good)
	flipped[at+200] ^= 0x55
	var newer strings.Builder
	writer := zip.NewWriter(&newer)
	manifest, err := writer.Create("waybill-backup.json")
	must(t, err)
	fmt.Fprint(manifest, `{"format": 1, "lake_format": 99}`)
	must(t, writer.Close())

	for content, says := range map[string]string{
		"":                 "not a Waybill backup",
		s.config:           "not a Waybill backup",
		good[:len(good)-1]: "cut short",
		string(flipped):    "damaged",
		newer.String():     "has lake format 99",
	} {
		s.Write("bad.zip", content)
		s.Run("restore", "bad.zip", "--replace").Exits(1).Says(says)
	}
	s.requireQuiet()

	s.Write(".waybill/control.db", strings.Repeat("damaged ", 1000))
	s.Run("restore", "good.zip").Exits(1).Says("--replace")
	s.OK("restore", "good.zip", "--replace", "--trust-ledger")
	s.requireQuiet()
}

func TestRestoreThatWasKilledWhileMovingFilesIsCompleted(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	s.set(map[string]string{"1": "a"})
	s.OK("run")
	s.OK("pause", "out")
	must(t, os.Mkdir(s.Path(".waybill/incoming"), 0o700))
	must(t, os.Rename(s.Path(".waybill/control.db"), s.Path(".waybill/incoming/control.db")))
	s.Write(".waybill/control.db", "the old state's")
	s.OK("status").Says("paused")
}

func TestMigrateKeepsEverythingAndCanBeTriedAgain(t *testing.T) {
	t.Parallel()
	postgres, clickhouse := testserver.Postgres(t), testserver.ClickHouseHTTP(t)
	f, receiver := unpackState(t, statePath("", 1, 1))
	f.Run("migrate").Exits(2).Says("state is a folder")
	since := regexp.MustCompile(`"since":"[^"]*"`) // A stream that has moved is noticed anew.
	everything := func(s *server) (all []string) {
		for _, path := range []string{"/import/streams", "/import/extracts", "/import/loads", "/events", "/deliveries", "/import/streams/crm/records?status=rejected", "/public/signatures/webhook-public-key"} {
			var data json.RawMessage
			if status := s.Call(http.MethodGet, path, "", &data); status != http.StatusOK {
				t.Fatalf("%s: %d %s", path, status, data)
			}
			all = append(all, since.ReplaceAllString(string(data), ""))
		}
		return all
	}
	old := f.Serve()
	before := everything(old)
	f.Write("cluster.yaml", clusterState(postgres, clickhouse)+f.Read("waybill.yaml"))
	f.Run("migrate", "-c", "cluster.yaml").Exits(1).Says("in use")
	old.Stop().Exits(0)
	f.Run("migrate", "-c", "cluster.yaml", "--from", "nowhere").Exits(1).Says("there is no state")

	// The ledgers arrive, and then the records are refused.
	f.OK("status", "-c", "cluster.yaml")
	testserver.Exec(t, clickhouse, "ALTER TABLE lake_records ADD CONSTRAINT nothing CHECK id = ''")
	f.Run("migrate", "-c", "cluster.yaml").Exits(1).Says("can be run again")
	f.Run("run", "-c", "cluster.yaml").Exits(1).Says("incomplete")
	testserver.Exec(t, clickhouse, "ALTER TABLE lake_records DROP CONSTRAINT nothing")
	f.OK("migrate", "-c", "cluster.yaml")
	f.Run("migrate", "-c", "cluster.yaml").Exits(1).Says("not empty")

	node := f.Serve("-c", "cluster.yaml") // It takes the folder's generated key.
	for i, after := range everything(node) {
		if after != before[i] {
			t.Errorf("the cluster has\n%s\nand the folder had\n%s", after, before[i])
		}
	}
	f.Run("migrate", "-c", "cluster.yaml", "--replace").Exits(1).Says("in use")
	f.Run("run", "-c", "cluster.yaml").Exits(1).Says("circuit breaker")
	if sent := rig.IDs(receiver.Take()); len(sent) > 0 {
		t.Errorf("the next run sent %q", sent)
	}

	// A backup is also the way back.
	f.OK("backup", "-c", "cluster.yaml", "cluster.zip")
	must(t, os.RemoveAll(filepath.Join(f.Dir, ".waybill")))
	f.OK("restore", "cluster.zip", "--trust-ledger")
	requireStoredState(t, f, receiver)
}
