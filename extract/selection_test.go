package extract_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/files"
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
)

func (f *fixture) holds(want string) {
	f.t.Helper()
	view, err := f.Lake.View(f.t.Context(), "d", "")
	f.must(err)
	defer view.Close()
	var got []byte
	f.must(view.Records(f.t.Context(), lake.Span{}, func(c *lake.Candidate) error {
		got = append(got, c.Data...)
		return nil
	}))
	if string(got) != want {
		f.t.Errorf("the lake holds %s, want %s", got, want)
	}
}

func TestSelectOnADatabase(t *testing.T) {
	f := newFixture(t, "INTEGER", byAt)
	f.exec("ALTER TABLE t ADD private JSON")
	f.exec(`INSERT INTO t VALUES (1, 1, 7, '"ssn"'), (2, 2, 8, NULL)`)
	f.after(0, 2)
	f.exec("UPDATE t SET private = 'not JSON'") // which would fail the rows if it were read
	f.configure(byAt + ", select: V")
	f.after(0, 2)
	f.holds(`{"at":1,"id":1,"v":7}{"at":2,"id":2,"v":8}`)
	if columns, err := f.Check(t.Context()); err != nil || len(columns) != 3 {
		t.Errorf("checked as %v, %v", columns, err)
	}
	f.configure(byAt + ", select: [privat]")
	f.fails(run.CodeUnknownColumn, `did you mean "private"`)
}

func TestSelectOnFiles(t *testing.T) {
	f := newFixture(t, "INTEGER", "")
	read := func(keys string, contents ...string) {
		dir := t.TempDir()
		for i := 0; i < len(contents); i += 2 {
			f.must(os.WriteFile(filepath.Join(dir, contents[i]), []byte(contents[i+1]), 0o600))
		}
		var err error
		f.Config, err = config.Parse("waybill.yaml",
			fmt.Sprintf("sources: {app: {vendor: files, url: %q}}\ndatasets: {d: {source: app, glob: '*', primary_key_column: id, %s}}", dir, keys), nil)
		f.must(err)
		f.Dataset = f.Config.Datasets["d"]
		f.Source, err = files.New(files.Options{URL: dir, Glob: "*"})
		f.must(err)
	}
	read("select: [n], columns: {n: integer}", "a.csv", "id,n,ssn\n1,5,secret\n", "b.csv", "id,n,tax\n2,6,secret\n3,x,secret\n")
	report := f.after(0, 2)
	f.says(report, "")
	f.holds(`{"id":"1","n":5}{"id":"2","n":6}`)
	if shown := fmt.Sprintf("%+v %s", report.Failures, report.Failures[0].Values); strings.Contains(shown, "secret") {
		t.Errorf("a failure keeps what was not selected: %s", shown)
	}
	read("select: [nn]", "a.csv", "id,n\n1,5\n")
	f.fails(run.CodeUnknownColumn, `"nn"`)
	read("select: [n, emial]", "a.jsonl", `{"id":"1","n":1,"email":"secret"}`+"\n"+`{"id":"2","ssn":"secret"}`)
	f.says(f.after(0, 2), `did you mean "email"`)
	f.holds(`{"id":"1","n":1}{"id":"2"}`)
}

func TestMaxRecords(t *testing.T) {
	f := newFixture(t, "INTEGER", byID)
	f.Dataset.MaxRecords = 10
	f.fill(1, 10, "0")
	f.after(0, 10)
	f.fill(11, 11, "0")
	f.fails(run.CodeTooManyRecords, "10 records") // though only two rows are read
	f.fill(12, 5000, "0")
	if report, err := f.Run(t.Context()); err == nil || report.Counts.Processed != 11 {
		t.Errorf("read %d rows, and got %v", report.Counts.Processed, err)
	}
}

type refusing struct{ planets }

func (refusing) Read(context.Context, extract.Request, extract.Sink) (extract.Result, error) {
	return extract.Result{}, fmt.Errorf("connecting: %w", run.Errorf(run.BlameConfig, "address_not_allowed", "not public"))
}

func TestSourceErrorKeepsItsCode(t *testing.T) {
	f := newFixture(t, "INTEGER", "")
	f.Source = refusing{}
	f.fails("address_not_allowed", "connecting: not public")
}
