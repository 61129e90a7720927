package clickhouse

import (
	"bytes"
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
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
	for protocol, fresh := range map[string]func(testing.TB) string{"http": testserver.ClickHouseHTTP, "native": testserver.ClickHouseNative} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			db := fresh(t)
			testserver.Exec(t, db, "CREATE TABLE `Odd \"na.me` (id Int32) ENGINE = Memory",
				`CREATE TABLE people (id Int32, team String, Seen Nullable(DateTime), born Nullable(Date), score Nullable(UInt8))
					ENGINE = MergeTree ORDER BY (team, id)`,
				`INSERT INTO people SELECT number + 1, number < 2 ? 'a' : 'b', number < 3 ? toDateTime(1767261600 + number * 86400) : NULL,
					number < 3 ? toDate('2026-01-01') + number : NULL, number < 3 ? number * 10 + 10 : NULL FROM system.numbers LIMIT 4`)
			e := sourcetest.Engine{
				Open: newSource, Tables: listTables, URL: db, Schema: path.Base(db),
				Endless: "SELECT number FROM system.numbers",
				Throws:  "SELECT throwIf(number = 500000) AS id, number FROM system.numbers LIMIT 1000000",
				Writes:  []string{"DROP TABLE people", "INSERT INTO people SELECT * FROM people"},
				Silent:  "dial_timeout=100ms",
			}
			sourcetest.Run(t, e)
			sourcetest.Routes(t, New, e, "alt_hosts=other.invalid", "hosts=other.invalid", "http_proxy=http://other.invalid", "http_path=x", "debug=true")
			if got := newSource.Read(t, db, "", "SELECT value FROM system.settings WHERE name = 'readonly'").IDs(); got != `"2"` {
				t.Errorf("readonly is %s", got)
			}
		})
	}
}

func TestSettingsCannotCutAResultShort(t *testing.T) {
	t.Parallel()
	const query, cut = "SELECT number FROM system.numbers LIMIT 100000", "?max_rows_to_read=20000&read_overflow_mode=break"
	db := testserver.ClickHouseHTTP(t)
	if sink, _, err := newSource.Try(t, db+cut, "", query, nil); err == nil {
		t.Errorf("got %d rows and no error", len(sink.Rows))
	}
	if got := newSource.Read(t, db+"?limit=1", "", "SELECT number FROM numbers(3)").IDs(); got != "012" {
		t.Errorf("under limit = 1: got rows %s", got)
	}
	if got := newSource.Read(t, db+"?readonly=1", "", "SELECT 1 AS id").IDs(); got != "1" {
		t.Errorf("under readonly = 1: got rows %s", got)
	}
}

func TestCursorFinerThanASecond(t *testing.T) {
	t.Parallel()
	db := testserver.ClickHouseHTTP(t)
	testserver.Exec(t, db, "CREATE TABLE t ENGINE = Memory AS SELECT number AS id, fromUnixTimestamp64Milli(1767261599999 + toInt64(number), 'Asia/Tokyo') AS at FROM numbers(3)")
	sink, result, err := newSource.Try(t, db, "t", "", &extract.Bound{Column: "at", Time: time.UnixMilli(1767261600000).UTC()})
	if want := []string{`1|"2026-01-01T10:00:00Z"`, `2|"2026-01-01T10:00:00.001Z"`}; err != nil || !result.Bounded || !slices.Equal(sink.Rows, want) {
		t.Errorf("got %v, %+v, %v", sink.Rows, result, err)
	}
}

func TestUnmergedRowsAndComputedColumns(t *testing.T) {
	t.Parallel()
	db := testserver.ClickHouseHTTP(t)
	testserver.Exec(t, db, "CREATE TABLE t (id Int32, v Int32, twice Int64 MATERIALIZED v * 2, e Int32 EPHEMERAL, n Nested(a Int8)) ENGINE = ReplacingMergeTree(v) ORDER BY id",
		"SYSTEM STOP MERGES t", "INSERT INTO t (id, v) SELECT 1, 1", "INSERT INTO t (id, v) SELECT 1, 2")
	if got := newSource.Read(t, db, "t", "").Rows; !slices.Equal(got, []string{"1|2|4|[]"}) {
		t.Errorf("got %v", got)
	}
}

// front returns a proxy to a database's server, and the database's path.
func front(t *testing.T) (*httputil.ReverseProxy, string) {
	at, _ := url.Parse(testserver.ClickHouseHTTP(t))
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: at.Scheme, Host: at.Host})
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	return proxy, at.Path
}

func TestHTTPS(t *testing.T) {
	t.Parallel()
	proxy, database := front(t)
	server := httptest.NewUnstartedServer(proxy)
	server.Config.ErrorLog = proxy.ErrorLog
	server.StartTLS()
	defer server.Close()
	if got := newSource.Read(t, server.URL+database+"?skip_verify=true", "", "SELECT 1 AS id").IDs(); got != "1" {
		t.Errorf("got %s", got)
	}
	if _, _, err := newSource.Try(t, server.URL+database, "", "SELECT 1 AS id", nil); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("an unknown certificate gave %v", err)
	}
}

// Older servers end a failed result with the error's text, in a body that
// itself ends properly.
func TestExceptionAtTheEndOfABody(t *testing.T) {
	t.Parallel()
	proxy, database := front(t)
	proxy.ModifyResponse = func(response *http.Response) error {
		body, err := io.ReadAll(response.Body)
		if _ = response.Body.Close(); len(body) > 8*5000 {
			body = append(body, "Code: 395. DB::Exception: thrown. (FUNCTION_THROW_IF_VALUE_IS_NON_ZERO)\n"...)
		}
		response.Body = io.NopCloser(bytes.NewReader(body))
		return err
	}
	server := httptest.NewServer(proxy)
	defer server.Close()
	if sink, _, err := newSource.Try(t, server.URL+database, "", "SELECT number FROM numbers(5000)", nil); err == nil || len(sink.Rows) == 0 {
		t.Errorf("got %d rows and %v", len(sink.Rows), err)
	}
}
