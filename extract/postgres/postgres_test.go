package postgres

import (
	"context"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sourcetest"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

var newSource sourcetest.Open = func(url, table, sql string) (extract.Source, error) {
	return New(Options{URL: url, Table: table, SQL: sql})
}

func listTables(ctx context.Context, url string) ([]string, error) {
	return Tables(ctx, Options{URL: url})
}

func TestContract(t *testing.T) {
	t.Parallel()
	db := testserver.Postgres(t)
	testserver.Exec(t, db, `
		CREATE TABLE "Odd ""na.me" (id int);
		CREATE TABLE people (id int, team text, "Seen" timestamptz, born date, score int2, PRIMARY KEY (team, id));
		INSERT INTO people VALUES (1, 'a', '2026-01-01 10:00Z', '2026-01-01', 10), (2, 'a', '2026-01-02 10:00Z', '2026-01-02', 20),
			(3, 'b', '2026-01-03 10:00Z', '2026-01-03', 30), (4, 'b', NULL, NULL, NULL)`)
	e := sourcetest.Engine{
		Open: newSource, Tables: listTables, URL: db + "&timezone=Pacific/Honolulu", Schema: "public",
		Endless: "SELECT generate_series(1, 1e15::int8) AS id",
		Throws:  "SELECT 1 / (500000 - i) AS id FROM (SELECT generate_series(1, 1000000) AS i) AS s",
		Writes:  []string{"DELETE FROM people RETURNING id", "WITH d AS (DELETE FROM people RETURNING id) SELECT * FROM d", "DROP TABLE people"},
		Silent:  "connect_timeout=1",
	}
	sourcetest.Run(t, e)
	sourcetest.Routes(t, New, e, "host=other.invalid", "hostaddr=127.0.0.1", "sslrootcert=ca.pem", "sslkey=k.pem", "passfile=p", "service=s", "servicefile=s")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	at, _ := url.Parse(testserver.Postgres(t))
	const query = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
	for parameters, want := range map[string]string{
		"": "true", "sslmode=disable": "false", "sslmode=verify-full&sslrootcert=" + testserver.CAFile(t): "true",
	} {
		at.RawQuery = parameters
		if got := newSource.Read(t, at.String(), "", query).IDs(); got != want {
			t.Errorf("%q: ssl is %s", parameters, got)
		}
	}
	at.RawQuery = "sslmode=verify-full"
	if _, _, err := newSource.Try(t, at.String(), "", query, nil); err == nil {
		t.Error("an unknown certificate was trusted")
	}
}

func TestQueryKeepsItsMeaning(t *testing.T) {
	t.Parallel()
	db := testserver.Postgres(t)
	testserver.Exec(t, db, "ALTER DATABASE "+databaseName(db)+" SET TimeZone = 'Asia/Tokyo'", "ALTER DATABASE "+databaseName(db)+" SET DateStyle = 'SQL, DMY'")
	sink := newSource.Read(t, db, "", "SELECT '2026-01-01 20:00Z'::timestamptz::date, '03/04/2026'::date")
	if want := []string{`"2026-01-02"|"2026-04-03"`}; !slices.Equal(sink.Rows, want) {
		t.Errorf("got %v", sink.Rows)
	}
	if _, offset := sink.Now.Zone(); offset != 9*3600 {
		t.Errorf("the clock is %v", sink.Now)
	}
	const naive = "SELECT * FROM (VALUES (1, '2026-01-01 09:59:59.999999'::timestamp), (2, '2026-01-01 10:00')) AS v(id, at)"
	sink, _, err := newSource.Try(t, db, "", naive, &extract.Bound{Column: "at", Time: time.Date(2026, 1, 1, 10, 0, 0, 0, time.UTC)})
	if err != nil || sink.IDs() != "2" {
		t.Errorf("a bound on a timestamp without a zone gave %v, %v", sink.Rows, err)
	}
}

func databaseName(db string) string {
	at, _ := url.Parse(db)
	return path.Base(at.Path)
}

func TestUnreadableValueFailsOnlyItsRow(t *testing.T) {
	t.Parallel()
	sink := newSource.Read(t, testserver.Postgres(t), "", "SELECT n, (repeat('[', n) || repeat(']', n))::jsonb AS doc FROM unnest('{1,300,2}'::int[]) AS n")
	if sink.IDs() != "12" || len(sink.Failures) != 1 || !strings.HasPrefix(sink.Failures[0], `300|: column "doc": JSON is nested`) {
		t.Errorf("got %v and failures %v", sink.Rows, sink.Failures)
	}
}

func TestHugeValueFailsOnlyItsRow(t *testing.T) {
	t.Parallel()
	sink := newSource.Read(t, testserver.Postgres(t), "", "SELECT n, repeat('x', n) AS note FROM unnest('{1,40000000,2}'::int[]) AS n")
	if sink.IDs() != "12" || len(sink.Failures) != 1 || !strings.Contains(sink.Failures[0], "larger than a record") {
		t.Errorf("got %d rows and %d failures", len(sink.Rows), len(sink.Failures))
	}
}

const mixedRows = `SELECT md5(i::text)::uuid AS id, i, 'user' || i AS email, (i / 100.0)::numeric(12, 2) AS balance, i %% 5 = 0 AS active,
	i / 7::float8 AS ratio, now() AS at, localtimestamp AS local, current_date AS day, ARRAY['a b', i::text] AS tags FROM generate_series(1, %d) AS i`

func TestRowsAllocateNothing(t *testing.T) {
	const rows = 20_000
	source, err := newSource(testserver.Postgres(t), "", fmt.Sprintf(mixedRows, rows))
	if err != nil {
		t.Fatal(err)
	}
	sink := &sourcetest.Sink{Each: func() error { return nil }}
	allocations := testing.AllocsPerRun(1, func() {
		if _, err := source.Read(t.Context(), extract.Request{}, sink); err != nil {
			t.Error(err)
		}
	})
	if allocations > rows/2 { // connecting takes some
		t.Errorf("%v allocations for %d rows", allocations, rows)
	}
}

func BenchmarkRead(b *testing.B) {
	const rows = 200_000
	db := testserver.Postgres(b)
	testserver.Exec(b, db, "CREATE TABLE mixed AS "+fmt.Sprintf(mixedRows, rows), "VACUUM mixed")
	source, err := newSource(db, "mixed", "")
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if _, err := source.Read(b.Context(), extract.Request{}, &sourcetest.Sink{Each: func() error { return nil }}); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.N)*rows/b.Elapsed().Seconds(), "rows/s")
}
