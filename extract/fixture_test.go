package extract_test

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/sqlite"
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake/pebblelake"
)

// fixture extracts the table t (id, at, v) of a SQLite file into a lake of its own.
type fixture struct {
	extract.Job
	t  *testing.T
	db *sql.DB
}

var start = time.Date(2026, 11, 1, 5, 50, 0, 0, time.UTC)

// newFixture takes the declared type of at, and the dataset's keys beyond its
// table and primary key.
func newFixture(t *testing.T, atType, keys string) *fixture {
	t.Helper()
	f, path := &fixture{t: t}, filepath.Join(t.TempDir(), "app.db")
	var err error
	f.db, err = sql.Open("sqlite", "file:"+path+"?_pragma=synchronous(off)")
	f.must(err)
	t.Cleanup(func() { _ = f.db.Close() })
	f.exec("CREATE TABLE t (id INTEGER PRIMARY KEY, at %s, v INTEGER DEFAULT 0)", atType)
	f.Source, err = sqlite.New(sqlite.Options{URL: path, Table: "t"})
	f.must(err)
	f.Lake, err = pebblelake.Open(t.TempDir(), pebblelake.Options{})
	f.must(err)
	t.Cleanup(func() { _ = f.Lake.Close() })
	f.Now = start
	f.configure(keys)
	return f
}

func (f *fixture) configure(keys string) {
	f.t.Helper()
	var err error
	f.Config, err = config.Parse("waybill.yaml",
		"sources: {app: {vendor: sqlite, url: /app.db}}\ndatasets: {d: {source: app, table: t, primary_key_column: id, "+keys+"}}", nil)
	f.must(err)
	f.Dataset = f.Config.Datasets["d"]
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) exec(format string, args ...any) {
	f.t.Helper()
	_, err := f.db.ExecContext(f.t.Context(), fmt.Sprintf(format, args...))
	f.must(err)
}

// fill inserts the ids from one to another, with an expression of id for at.
func (f *fixture) fill(from, to int, at string) {
	f.t.Helper()
	f.exec("WITH RECURSIVE n(id) AS (SELECT %d UNION ALL SELECT id + 1 FROM n WHERE id < %d) INSERT INTO t (id, at) SELECT id, %s FROM n", from, to, at)
}

// after extracts once some time has passed, and wants that many changes.
func (f *fixture) after(d time.Duration, changes int64) run.Report {
	f.t.Helper()
	f.Now = f.Now.Add(d)
	report, err := f.Run(f.t.Context())
	f.must(err)
	if c := report.Counts; c.Inserted+c.Updated+c.Deleted != changes {
		f.t.Fatalf("got %+v of %d rows, want %d changes; notices: %q", *c.ExtractCounts, c.Processed, changes, report.Notices)
	}
	return report
}

// says wants one notice that has the text, or none if that is empty.
func (f *fixture) says(report run.Report, text string) {
	f.t.Helper()
	if len(report.Notices) != min(len(text), 1) || !strings.Contains(strings.Join(report.Notices, ""), text) {
		f.t.Errorf("got notices %q, want %q", report.Notices, text)
	}
}

func (f *fixture) readsAtMost(report run.Report, rows int64) {
	f.t.Helper()
	if report.Counts.Processed > rows {
		f.t.Errorf("read %d rows, want at most %d", report.Counts.Processed, rows)
	}
}

// fails wants an extract to end with the code, and a message that has the text.
func (f *fixture) fails(code, text string) {
	f.t.Helper()
	_, err := f.Run(f.t.Context())
	if err == nil || run.AsError(err).Code != code || !strings.Contains(err.Error(), text) {
		f.t.Errorf("got %v, want %s with %q", err, code, text)
	}
}
