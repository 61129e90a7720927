package sqlite

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sourcetest"
	"github.com/waybill/waybill/schemas"
)

var newSource sourcetest.Open = func(url, table, sql string) (extract.Source, error) {
	return New(Options{URL: url, Table: table, SQL: sql})
}

func listTables(ctx context.Context, url string) ([]string, error) {
	return Tables(ctx, Options{URL: url})
}

func create(t *testing.T, statements string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "app.db")
	db, err := sql.Open("sqlite", path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() }) // left open, as its application would
	if _, err := db.ExecContext(t.Context(), statements); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestContract(t *testing.T) {
	const count = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
	path := create(t, `PRAGMA journal_mode = WAL; CREATE TABLE "Odd ""na.me" (id int);
		CREATE TABLE people (id int, team text, Seen datetime, born date, score int, PRIMARY KEY (team, id));
		INSERT INTO people VALUES (1, 'a', '2026-01-01 10:00Z', '2026-01-01', 10), (2, 'a', '2026-01-02T02:00:00-08:00', '2026-01-02', 20),
			(3, 'b', '2026-01-03 10:00:00.000+00:00', '2026-01-03', 30), (4, 'b', NULL, NULL, NULL)`)
	sourcetest.Run(t, sourcetest.Engine{
		Open: newSource, Tables: listTables, URL: path, Schema: "main",
		Endless: count + "SELECT i FROM n",
		Throws:  count + "SELECT json(iif(i = 5000, '{', '1')) AS id FROM n",
		Writes:  []string{"DELETE FROM people RETURNING id", "DROP TABLE people", "VACUUM INTO '" + path + ".copy'"},
	})
}

func TestTypes(t *testing.T) {
	tests := []struct {
		declared, sql, json string
		kind                schemas.Type
	}{
		{"BIGINT", "9223372036854775807", "9223372036854775807", "integer"},
		{"INTEGER", "'n/a'", `"n/a"`, "integer"},
		{"REAL", "0.1 + 0.2", "0.30000000000000004", "number"},
		{"DOUBLE", "-9e999", `"-Infinity"`, "number"},
		{"decimal(8,2)", "12.50", "12.5", "number"},
		{"BOOLEAN", "1", "true", "boolean"},
		{"BOOLEAN", "2", "2", "boolean"},
		{"VARCHAR(9)", "'Zoë' || char(0, 10)", `"Zoë\u0000\n"`, "string"},
		{"TEXT", "'2026-01-01 10:00:00'", `"2026-01-01 10:00:00"`, "string"},
		{"BLOB", "x'00ff10'", `"AP8Q"`, "string"},
		{"BLOB", "x''", `""`, "string"},
		{"JSON", `'{"n": 1234567890123456789, "a": []}'`, `{"a":[],"n":1234567890123456789}`, "json"},
		{"DATE", "'2026-01-01'", `"2026-01-01"`, "date"},
		{"DATETIME", "'2026-01-01 10:00:00.120'", `"2026-01-01T10:00:00.12"`, "timestamp"},
		{"TIMESTAMP", "'2026-01-01T10:00+01:00'", `"2026-01-01T09:00:00Z"`, "timestamp"},
		{"DATETIME", "'2026-01-01 10:00:00.5 +0100 CET m=+0.01'", `"2026-01-01T09:00:00.5Z"`, "timestamp"},
		{"DATETIME", "1767261600", "1767261600", "timestamp"},
		{"DATETIME", "'soon'", `"soon"`, "timestamp"},
		{"", "1.5", "1.5", ""},
	}
	var columns, values []string
	for i, test := range tests {
		columns, values = append(columns, fmt.Sprintf("c%d %s", i, test.declared)), append(values, test.sql)
	}
	path := create(t, "CREATE TABLE t ("+strings.Join(columns, ", ")+"); INSERT INTO t VALUES ("+strings.Join(values, ", ")+"); INSERT INTO t (c0, c11) VALUES (7, '{')")
	sink := newSource.Read(t, path, "t", "")
	if len(sink.Rows) != 1 || len(sink.Failures) != 1 || !strings.Contains(sink.Failures[0], `column "c11": not valid JSON`) {
		t.Fatalf("got %v and failures %v", sink.Rows, sink.Failures)
	}
	for i, got := range strings.Split(sink.Rows[0], "|") {
		if got != tests[i].json || sink.Columns[i].Type != tests[i].kind {
			t.Errorf("%+v: got %s %s", tests[i], sink.Columns[i].Type, got)
		}
	}
}

func TestBoundKeepsWhatItCannotCompare(t *testing.T) {
	path := create(t, `CREATE TABLE t (id int, at datetime); INSERT INTO t VALUES
		(1, '2026-01-02 10:00:00'), (2, '2026-01-01T23:00:00-11:00'), (3, '01/03/2026'), (4, 1767400000), (5, '12:00'), (6, ''),
		(7, '2026-01-02T09:59:59'), (8, '2026-01-02 11:00:00+02:00'), (9, '2026-01-01')`)
	sink, result, err := newSource.Try(t, path, "t", "", &extract.Bound{Column: "at", Time: time.Date(2026, 1, 2, 10, 0, 0, 0, time.UTC)})
	if err != nil || !result.Bounded || sink.IDs() != "123456" {
		t.Errorf("got %v, %+v, %v", sink.Rows, result, err)
	}
}

func TestCancelBetweenRows(t *testing.T) {
	source, err := newSource(create(t, "CREATE TABLE t (id int)"), "", "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n WHERE i = 1")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	// The second row never comes, so the cancellation finds SQLite searching.
	sink := &sourcetest.Sink{Each: func() error { time.AfterFunc(10*time.Millisecond, cancel); return nil }}
	if _, err := source.Read(ctx, extract.Request{}, sink); err == nil {
		t.Error("a cancelled read gave no error")
	}
}

func TestPaths(t *testing.T) {
	plain := create(t, "CREATE TABLE t (id int)")
	dir := filepath.Dir(plain)
	if err := os.Link(plain, filepath.Join(dir, "a b#%?.db")); err != nil {
		t.Fatal(err)
	}
	for _, url := range []string{"app.db", "a b#%?.db", "sqlite:app.db", "sqlite://app.db", "sqlite://" + plain, "file:a%20b%23%25%3F.db?mode=rwc"} {
		if got, err := Tables(t.Context(), Options{URL: url, Dir: dir}); err != nil || len(got) != 1 {
			t.Errorf("%s: got %v, %v", url, got, err)
		}
	}
	if err := os.WriteFile(filepath.Join(dir, "text.db"), []byte(strings.Repeat("id,name\n", 200)), 0o600); err != nil {
		t.Fatal(err)
	}
	for url, want := range map[string]string{
		"missing.db": "missing.db", "text.db": "not a database", ".": "is a folder", "": "must be the path", "postgres://u:pw@host/db": "must be the path",
	} {
		if _, err := Tables(t.Context(), Options{URL: url, Dir: dir}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", url, err)
		}
	}
	if _, err := os.Stat(filepath.Join(dir, "missing.db")); err == nil {
		t.Error("a missing file was created")
	}
}
