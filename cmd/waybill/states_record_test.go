package main

import (
	"archive/zip"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/waybill/waybill/internal/testkit/rig"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

var recordState = flag.Bool("record-state", false, "write testdata/states for the formats of the program under test")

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

// makeState leaves the stream crm broken, with record 1 delivered, 2 rejected, 3
// deleted, and 4 and 5 owed; bulk awaits acknowledgements; an alert is dead.
func makeState(t *testing.T, config string) *folder {
	f, receiver := newFolder(t, config), rig.NewReceiver(t)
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
	return f
}

// recordStates spares the archives of older formats, which have been released.
func recordStates(t *testing.T) {
	var formats struct {
		Lake    int `json:"lake_format"`
		Control int `json:"control_format"`
	}
	newFolder(t, "").OK("version", "--json").JSON(&formats)
	pack := func(kind string, f *folder) {
		path := statePath(kind, formats.Lake, formats.Control)
		if _, err := os.Stat(path); err == nil && statePath("", formats.Lake, formats.Control) != currentState() {
			return
		}
		file, err := os.Create(path)
		must(t, err)
		archive := zip.NewWriter(file)
		must(t, errors.Join(archive.AddFS(os.DirFS(f.Dir)), archive.Close(), file.Close()))
	}
	f := makeState(t, storedConfig)
	pack("", f)
	f.OK("backup", "backup.zip")
	must(t, os.RemoveAll(f.Path(".waybill")))
	pack("backup-", f)

	postgres, clickhouse := testserver.Postgres(t), testserver.ClickHouseHTTP(t)
	f = makeState(t, clusterState(postgres, clickhouse)+strings.Replace(storedConfig, "server: {", `server: {api_key: "${WAYBILL_API_KEY}", `, 1))
	_, rest, _ := strings.Cut(f.Read("waybill.yaml"), "\n")
	f.Write("waybill.yaml", rest)
	f.Write("postgres.sql", dumpPostgres(t, postgres))
	f.Write("clickhouse.sql", dumpClickHouse(t, clickhouse))
	pack("cluster-", f)
}

func dumpPostgres(t *testing.T, database string) string {
	dump, err := exec.CommandContext(t.Context(), "pg_dump", "--inserts", "--no-owner", "--no-privileges", database).Output()
	must(t, err)
	return string(regexp.MustCompile(`(?m)^(--|-- .*|\\.*)\n`).ReplaceAll(dump, nil)) // Comments, and commands of psql's own.
}

// dumpClickHouse gives a statement to a line. Rows are in the engine's own format.
func dumpClickHouse(t *testing.T, database string) string {
	at, err := url.Parse(database)
	must(t, err)
	name := strings.TrimPrefix(at.Path, "/")
	ask := func(query, format string) []byte {
		at.Path, at.RawQuery = "/", url.Values{"database": {name}, "default_format": {format}}.Encode()
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, at.String(), strings.NewReader(query))
		must(t, err)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		defer response.Body.Close()
		answer, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("%s: %v %s", query, err, answer)
		}
		return answer
	}
	const tables = ` FROM system.tables WHERE database = currentDatabase() ORDER BY name`
	dump := bytes.ReplaceAll(ask(`SELECT create_table_query`+tables, "TSVRaw"), []byte(name+"."), nil)
	for table := range strings.FieldsSeq(string(ask(`SELECT name`+tables, "TSVRaw"))) {
		if rows := ask(`SELECT * FROM `+table, "Native"); len(rows) > 0 {
			dump = fmt.Appendf(dump, "INSERT INTO %s SELECT * FROM format(Native, unhex('%x'))\n", table, rows)
		}
	}
	return string(dump)
}
