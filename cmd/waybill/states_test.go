package main

import (
	"archive/zip"
	"errors"
	"flag"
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
)

// testdata/states has a working folder, as the program left it, for each pair
// of formats that there has been. Every build must open them all. Its README
// says how to add one.

var recordState = flag.Bool("record-state", false, "write testdata/states for the current formats")

const storedConfig = `retention: 876000h
server: {listen: "127.0.0.1:0"}
sources:
  app: {vendor: sqlite, url: app.db}
datasets:
  users: {source: app, table: users, primary_key_column: id, last_modified_column: updated_at, detect_deletes: true}
destinations:
  crm: {type: webhook_record, request_template: {uri: "${RECEIVER}"}, max_concurrency: 1}
  bulk: {type: webhook_batch, request_template: {uri: "${RECEIVER}"}, ack_timeout: 876000h}
streams:
  crm: {dataset: users, destination: crm, on_delete: send}
  bulk: {dataset: users, destination: bulk}
alerts:
  oncall: {url: "${RECEIVER}/alerts", events: [stream.circuit_broken], retry_schedule: [1ms]}
`

func currentState() string {
	return filepath.Join("testdata", "states", fmt.Sprintf("lake%d-control%d.zip", lake.Format, control.Format))
}

// recordCurrentState leaves the stream crm broken, with record 1 delivered, 2 rejected, 3
// deleted, and 4 and 5 owed; bulk awaits acknowledgements; an alert is dead.
func recordCurrentState(t *testing.T) {
	f, receiver := newFolder(t, storedConfig), rig.NewReceiver(t)
	f.Env = []string{"RECEIVER=" + receiver.URL}
	edit := func(statements string) { must(t, execSQLite(f.Path("app.db"), statements)) }
	receiver.Script(func(r *rig.Request) rig.Reply {
		switch {
		case r.Path == "/alerts", r.Stream == "crm" && r.Has("4"):
			return rig.Reply{Status: http.StatusInternalServerError, Body: "down"}
		case r.Stream == "crm" && r.Has("2"):
			return rig.Reply{Status: http.StatusUnprocessableEntity, Body: "bad name"}
		}
		return rig.Reply{}
	})
	edit(`CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT, updated_at INTEGER); INSERT INTO users VALUES (1, 'Zoë', 10), (2, '', 20), (3, 'Cy', 30)`)
	f.Run("run").Exits(1)
	edit(`DELETE FROM users WHERE id = 3`)
	f.OK("run", "--full")
	edit(`INSERT INTO users VALUES (4, 'Di', 40), (5, 'Ed', 50)`)
	f.Run("run").Exits(1)

	s := f.Serve()
	s.Until("the alert is dead", func() bool {
		var dead struct{ Deliveries []struct{} }
		s.Call(http.MethodGet, "/deliveries?status=dead", "", &dead)
		return len(dead.Deliveries) == 1
	})
	var public struct {
		Key string `json:"public_key"`
	}
	s.Call(http.MethodGet, "/public/signatures/webhook-public-key", "", &public)
	s.Stop().Exits(0)
	f.Write("known/public_key", public.Key)
	f.Write("known/api_key", s.Key)
	for _, r := range receiver.Requests() {
		if r.Stream == "crm" && r.Has("4") {
			f.Write("known/idempotency_key", r.Header.Get("Idempotency-Key"))
		}
	}

	file, err := os.Create(currentState())
	must(t, err)
	archive := zip.NewWriter(file)
	must(t, errors.Join(archive.AddFS(os.DirFS(f.Dir)), archive.Close(), file.Close()))
}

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
		recordCurrentState(t)
	}
	t.Parallel()
	paths, err := filepath.Glob(filepath.Join("testdata", "states", "*.zip"))
	if err != nil || !slices.Contains(paths, currentState()) {
		t.Fatalf("there is no %s (%v); add it with go test ./cmd/waybill -run TestStoredStates -record-state", currentState(), err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			f, receiver := unpackState(t, path)
			opened, err := state.Open(t.Context(), config.State{Dir: f.Path(".waybill")})
			must(t, err)
			dataset, err := opened.Lake.Dataset(t.Context(), "users")
			must(t, errors.Join(err, opened.Close()))
			if dataset.Live != 4 || dataset.Cursor == nil || dataset.Cursor.Whole != 50 {
				t.Errorf("the dataset is %+v, want 4 records and its cursor at 50", dataset)
			}
			requireStoredState(t, f, receiver)
		})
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
	f, _ := unpackState(t, currentState())
	db, err := pebble.Open(f.Path(".waybill/lake/db"), &pebble.Options{})
	must(t, err)
	must(t, errors.Join(db.Set([]byte("f"), []byte("98"), pebble.Sync), db.Close()))
	f.Run("run").Exits(1).Says("lake", "format 98", "use a newer release")

	must(t, execSQLite(f.Path(".waybill/control.db"), `INSERT INTO waybill_format (version_id, is_applied) VALUES (99, 1)`))
	f.Run("run").Exits(1).Says("control.db", "format 99", "use a newer release")
}
