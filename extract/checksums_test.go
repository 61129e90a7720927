package extract_test

import (
	"context"
	"strings"
	"testing"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/run"
)

// plain fills t with the ids 1 to 2,000, and extracts it.
func (w *twins) plain() {
	w.t.Helper()
	w.fill("id text, v int", numbered(2000, "'%[1]d', 0"))
	w.agree("the start")
}

// racing runs statements once the sums of the buckets are taken, and before their rows are read.
type racing struct {
	extract.Source
	w          *twins
	statements []string
}

func (r racing) Read(ctx context.Context, request extract.Request, sink extract.Sink) (extract.Result, error) {
	sums := 0
	request.Alive = func() {
		if sums++; sums == 2 {
			r.w.exec(r.statements...)
			r.w.wrap = nil
		}
	}
	return r.Source.Read(ctx, request, sink)
}

func (w *twins) race(statements ...string) outcome {
	w.t.Helper()
	w.wrap = func(source extract.Source) extract.Source { return racing{source, w, statements} }
	o := w.agree(statements[0])
	if w.wrap != nil {
		w.t.Fatal("no sums of buckets were taken")
	}
	return o
}

func TestChecksumsNeedNoSnapshot(t *testing.T) {
	w := newTwins(t, mysqlServer)
	w.engine = " ENGINE = MyISAM"
	w.plain()
	w.exec("UPDATE t SET v = 1 WHERE id = '7'")
	w.race("UPDATE t SET v = 2 WHERE id = '7'")
	w.exec("UPDATE t SET v = 1 WHERE id = '7'")
	if o := w.agree("a return to what the sums saw"); o.changes() != 1 || !o.isPartial() {
		t.Errorf("got %d changes in %d rows", o.changes(), o.summed.Counts.Processed)
	}

	w.exec("UPDATE t SET v = 3 WHERE id = '7'")
	if o := w.race("DELETE FROM t"); o.code != run.CodeTooManyDeletes {
		t.Errorf("a table that was emptied meanwhile gave %q", o.code)
	}
}

func TestChecksumsKeepTheGuards(t *testing.T) {
	w := newTwins(t, postgresServer)
	w.keys += ", max_deletes: 2, max_failed_records: 1%, columns: {v: boolean}"
	w.plain()
	w.exec("DELETE FROM t WHERE id IN ('1', '2', '3')")
	for range 2 {
		if o := w.agree("three deletes"); o.code != run.CodeTooManyDeletes || !o.isPartial() {
			t.Errorf("got %q after %d rows", o.code, o.summed.Counts.Processed)
		}
	}
	w.options.AllowDeletes = true
	if o := w.agree("--allow-deletes"); o.changes() != 3 {
		t.Errorf("got %d changes", o.changes())
	}

	w.exec("UPDATE t SET v = 9 WHERE id::int < 14")
	if o := w.agree("failures that are over 1% of the rows read"); o.code != "" || o.summed.Counts.Errored != 10 || o.summed.Counts.Processed > 500 {
		t.Errorf("got %q and %+v", o.code, o.summed.Counts)
	}
	w.exec("UPDATE t SET v = 9 WHERE id::int < 27")
	if o := w.agree("failures that are over 1% of all"); o.code != run.CodeTooManyFailures {
		t.Errorf("got %q", o.code)
	}
}

func TestChecksumsOfKeysThatAreSpelledTwoWays(t *testing.T) {
	w := newTwins(t, postgresServer)
	w.keys += ", columns: {id: integer}"
	w.plain()
	for _, change := range []string{
		"INSERT INTO t VALUES ('007', 1)", "SELECT", "DELETE FROM t WHERE id = '7'", "UPDATE t SET v = 2 WHERE id = '007'",
		"UPDATE t SET id = '08' WHERE id = '8'", "DELETE FROM t WHERE id LIKE '0%'", "UPDATE t SET id = '0' || id",
	} {
		w.exec(change)
		w.agree(change)
	}
	if o := w.agree("nothing"); o.summed.Counts.Processed != 0 {
		t.Errorf("read %d rows of a quiet table", o.summed.Counts.Processed)
	}
	w.exec("UPDATE t SET v = 1 WHERE id = '09'")
	if o := w.agree("one change"); !strings.Contains(strings.Join(o.summed.Notices, ""), "spell the key") {
		t.Errorf("got the notices %q", o.summed.Notices)
	}
}

func TestChecksumsSeeChangesThatLeaveARowsTextAlone(t *testing.T) {
	w := newTwins(t, postgresServer)
	w.exec("CREATE TYPE pair AS (a int, b int)")
	w.fill("id int, v int, p pair[]", []string{`1, 1, '{"(1,2)"}'`})
	w.agree("the start")
	for _, change := range []string{
		"ALTER TABLE t ALTER v TYPE text", "ALTER TABLE t RENAME v TO w", "ALTER TYPE pair RENAME ATTRIBUTE a TO c",
	} {
		if w.exec(change); w.agree(change).changes() != 1 {
			t.Errorf("%s changed no record", change)
		}
	}
}

func TestChecksumsOfARowThatCannotBeRead(t *testing.T) {
	w := newTwins(t, mysqlServer)
	w.plain()
	w.exec("ALTER TABLE t ADD day date")
	for _, change := range []string{"SELECT 1", "UPDATE t SET day = '2026-02-30' WHERE id = '7'", "SELECT 1", "DELETE FROM t WHERE id = '7'"} {
		w.exec("SET sql_mode = 'ALLOW_INVALID_DATES'", change)
		w.agree(change)
	}
}

func TestChecksumsOfValuesThatClickHousePrints(t *testing.T) {
	w := newTwins(t, httpServer)
	w.reader, w.keys = w.admin, `primary_key_column: id, sql: "SELECT 1 AS id, toDateTime(1792888200)::Dynamic AS at"`
	w.agree("the start")
	if o := w.agree("nothing"); o.summed.Counts.Processed != 0 {
		t.Error("the row was summed under other settings than it was read")
	}
}

func TestBucketsFollowATableThatGrows(t *testing.T) {
	w := newTwins(t, postgresServer)
	w.fill("id int, v int", nil)
	for _, change := range []string{
		"SELECT", "SELECT", "INSERT INTO t SELECT generate_series(1, 100), 0", "INSERT INTO t SELECT generate_series(101, 5000), 0",
	} {
		w.exec(change)
		w.agree(change)
	}
	w.exec("UPDATE t SET v = 1 WHERE id = 7")
	if o := w.agree("one change"); o.summed.Counts.Processed > 80 {
		t.Errorf("read %d rows", o.summed.Counts.Processed)
	}
}
