package main

import (
	"archive/zip"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/store/state"
	"github.com/waybill/waybill/internal/testkit/rig"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

// testdata/states has a folder's state, a cluster's and a backup, as the program
// left them, for each pair of formats that there has been. Every build must open
// them all. Its README says how to add some.

func statePath(kind string, lakeFormat, controlFormat int) string {
	return filepath.Join("testdata", "states", fmt.Sprintf("%slake%d-control%d.zip", kind, lakeFormat, controlFormat))
}

func currentState() string { return statePath("", lake.Format, control.Format) }

func unpackState(t *testing.T, path string) (*folder, *rig.Receiver) {
	t.Helper()
	archive, err := zip.OpenReader(path)
	must(t, err)
	defer archive.Close()
	f, receiver := newFolder(t, ""), rig.NewReceiver(t)
	f.Env = []string{"RECEIVER=" + receiver.URL}
	must(t, os.CopyFS(f.Dir, archive))
	return f, receiver
}

func TestStoredStates(t *testing.T) {
	if *recordState {
		recordStates(t)
	}
	t.Parallel()
	if _, err := os.Stat(currentState()); err != nil {
		t.Errorf("%v; add it with go test ./cmd/waybill -run TestStoredStates -record-state", err)
	}
	each := func(kind, way string, open func(*testing.T, *folder) config.State) {
		paths, err := filepath.Glob(filepath.Join("testdata", "states", kind+"lake*.zip"))
		if err != nil || !slices.Contains(paths, statePath(kind, 1, 1)) {
			t.Fatalf("there is no %s (%v)", statePath(kind, 1, 1), err)
		}
		for _, path := range paths {
			t.Run(filepath.Base(path)+way, func(t *testing.T) {
				t.Parallel()
				f, receiver := unpackState(t, path)
				requireStoredDataset(t, open(t, f))
				requireStoredState(t, f, receiver)
			})
		}
	}
	inFolder := func(_ *testing.T, f *folder) config.State { return config.State{Dir: f.Path(".waybill")} }
	each("", "", inFolder)
	each("cluster-", "", func(t *testing.T, f *folder) config.State {
		where := newCluster(t, f)
		testserver.Exec(t, string(where.Postgres), f.Read("postgres.sql"))
		testserver.Exec(t, string(where.ClickHouse), strings.Split(strings.TrimSpace(f.Read("clickhouse.sql")), "\n")...)
		return where
	})
	each("backup-", " into a folder", func(t *testing.T, f *folder) config.State {
		f.OK("restore", "backup.zip", "--trust-ledger")
		return inFolder(t, f)
	})
	each("backup-", " into a cluster", func(t *testing.T, f *folder) config.State {
		where := newCluster(t, f)
		f.OK("restore", "backup.zip", "--trust-ledger")
		f.Write(".waybill/api_key", f.Read("known/api_key")) // for the test's own calls
		return where
	})
}

// newCluster points a folder's config at two empty databases.
func newCluster(t *testing.T, f *folder) config.State {
	postgres, clickhouse := testserver.Postgres(t), testserver.ClickHouseHTTP(t)
	f.Write("waybill.yaml", clusterState(postgres, clickhouse)+f.Read("waybill.yaml"))
	return config.State{Postgres: config.Secret(postgres), ClickHouse: config.Secret(clickhouse)}
}

func requireStoredDataset(t *testing.T, where config.State) {
	t.Helper()
	opened, err := state.Open(t.Context(), where)
	must(t, err)
	defer func() { must(t, opened.Close()) }()
	keys, _, err := opened.Lake.Names(t.Context())
	if err != nil || len(keys) != 1 {
		t.Fatalf("the datasets are %q (%v), want one", keys, err)
	}
	dataset, err := opened.Lake.Dataset(t.Context(), keys[0])
	if err != nil || dataset.Live != 4 || dataset.Cursor == nil || dataset.Cursor.Whole != 50 {
		t.Errorf("the dataset is %+v (%v), want 4 records and its cursor at 50", dataset, err)
	}
}

// requireStoredState checks that all that was recorded is there, and carries on from it.
func requireStoredState(t *testing.T, f *folder, receiver *rig.Receiver) {
	t.Helper()
	s := f.Serve()
	var got struct {
		PublicKey string `json:"public_key"`
		Stream    struct {
			Broken bool `json:"is_circuit_broken"`
			Owed   int
		}
		Loads      []struct{ Status string }
		Deliveries []struct {
			ID       string
			Attempts []struct{ Body string }
		}
	}
	for _, path := range []string{"/public/signatures/webhook-public-key", "/import/streams/crm", "/import/loads?stream_id=crm", "/deliveries?status=dead"} {
		s.Call(http.MethodGet, path, "", &got)
	}
	if got.PublicKey != f.Read("known/public_key") || s.Key != f.Read("known/api_key") {
		t.Error("the signing key or the API key has changed")
	}
	if !got.Stream.Broken || got.Stream.Owed != 2 || fmt.Sprint(got.Loads) != "[{failed} {succeeded} {partial}]" ||
		len(got.Deliveries) != 1 || fmt.Sprint(got.Deliveries[0].Attempts) != "[{down} {down}]" {
		t.Fatalf("got %+v %+v %+v, want a broken stream that owes 2, its three loads, and a dead letter", got.Stream, got.Loads, got.Deliveries)
	}
	for path, want := range map[string]string{
		"crm/records/1": "delivered false", "crm/records/2": "rejected false", "crm/records/3": "delivered true",
		"crm/records/4": "owed false", "crm/records/5": "owed false", "bulk/records/1": "awaiting_ack false",
	} {
		var got struct {
			Record struct {
				Status  string
				Deleted bool `json:"is_deleted"`
			}
		}
		if s.Call(http.MethodGet, "/import/streams/"+path, "", &got); fmt.Sprint(got.Record.Status, " ", got.Record.Deleted) != want {
			t.Errorf("%s is %+v, want %s", path, got.Record, want)
		}
	}
	f.OK("explain", "crm", "2").Says("bad name")

	f.OK("reset", "crm")
	f.OK("run", "--full").Says("4 unchanged")
	sent := receiver.Take()
	if ids := receivedIDs(sent); !slices.Equal(ids, []string{"4", "5"}) {
		t.Fatalf("the next run sent %q, want only what was owed", ids)
	}
	if !slices.ContainsFunc(sent, func(r *rig.Request) bool { return r.Header.Get("Idempotency-Key") == f.Read("known/idempotency_key") }) {
		t.Error("the record that had been tried came under another idempotency key")
	}
	f.OK("alerts", "replay", got.Deliveries[0].ID)
	s.Until("the dead letter arrives", func() bool {
		return slices.ContainsFunc(receiver.Requests(), func(r *rig.Request) bool { return strings.Contains(string(r.Body), "stream.circuit_broken") })
	})
	s.Stop().Exits(0)
}

func TestNewerFormatsAreRefusedByName(t *testing.T) {
	t.Parallel()
	f, _ := unpackState(t, statePath("", 1, 1))
	db, err := pebble.Open(f.Path(".waybill/lake/db"), &pebble.Options{})
	must(t, err)
	must(t, errors.Join(db.Set([]byte("f"), []byte("98"), pebble.Sync), db.Close()))
	f.Run("run").Exits(1).Says("lake", "format 98", "use a newer release")

	must(t, execSQLite(f.Path(".waybill/control.db"), `INSERT INTO waybill_format (version_id, is_applied) VALUES (99, 1)`))
	f.Run("run").Exits(1).Says("control.db", "format 99", "use a newer release")
}
