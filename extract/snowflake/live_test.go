//go:build live

package snowflake

import (
	"context"
	"crypto/rand"
	"database/sql/driver"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sourcetest"
	"github.com/waybill/waybill/extract/internal/sqlsource"
)

// TestLive runs the shared suite in a schema that it makes and drops.
func TestLive(t *testing.T) {
	o := Options{URL: os.Getenv("WAYBILL_LIVE_SNOWFLAKE"), PrivateKey: os.Getenv("WAYBILL_LIVE_SNOWFLAKE_KEY")}
	at, err := url.Parse(o.URL)
	if err != nil || o.URL == "" {
		t.Fatal("set WAYBILL_LIVE_SNOWFLAKE to snowflake://USER@ACCOUNT/DATABASE?warehouse=NAME, and WAYBILL_LIVE_SNOWFLAKE_KEY to the content of the user's key")
	}
	vendor, err := o.vendor()
	must(t, err)
	admin, err := vendor.Connect(t.Context())
	must(t, err)
	defer admin.Close()
	run := func(statement string) {
		t.Helper()
		_, err := admin.(*session).conn.(driver.ExecerContext).ExecContext(t.Context(), statement, nil)
		must(t, err)
	}
	schema := "WAYBILL_" + rand.Text()[:12]
	run("CREATE SCHEMA " + schema)
	defer run("DROP SCHEMA " + schema)
	run("USE SCHEMA " + schema)
	run(`CREATE TABLE "Odd ""na.me" ("id" INT)`)
	// The suite expects names in lower case, and writes them without quotes.
	run(`CREATE TABLE "people" ("id" INT, "team" TEXT, "Seen" TIMESTAMP_TZ, "born" DATE, "score" INT, PRIMARY KEY ("team", "id"))`)
	quoted := strings.NewReplacer("people", `"people"`, "id, score", `"id", "score"`, "WHERE id", `WHERE "id"`)
	run(`INSERT INTO "people" VALUES (1, 'a', '2026-01-01 10:00:00+00:00', '2026-01-01', 10), (2, 'a', '2026-01-02 10:00:00+00:00', '2026-01-02', 20),
		(3, 'b', '2026-01-03 11:00:00+01:00', '2026-01-03', 30), (4, 'b', NULL, NULL, NULL)`)

	database, _, _ := strings.Cut(strings.Trim(at.Path, "/"), "/")
	at.Path = "/" + database + "/" + schema
	open := sourcetest.Open(func(url, table, sql string) (extract.Source, error) {
		return New(Options{URL: url, Table: table, SQL: quoted.Replace(sql), PrivateKey: o.PrivateKey})
	})
	sourcetest.Run(t, sourcetest.Engine{
		Open: open, URL: at.String(), Schema: schema, Warehouse: true,
		Tables: func(ctx context.Context, url string) ([]string, error) {
			tables, err := Tables(ctx, Options{URL: url, PrivateKey: o.PrivateKey})
			isElsewhere := func(table string) bool { schema, _ := sqlsource.Split(table); return schema != "" }
			return slices.DeleteFunc(tables, isElsewhere), err
		},
		Endless: "SELECT a.n, b.n AS m FROM (" + thousand + ") a, (" + thousand + ") b",
		Throws:  `SELECT "team"::INT AS n FROM people`,
		Writes:  []string{"DELETE FROM people", "DROP TABLE people", "CREATE TABLE more AS SELECT 1 AS a"},
	})
	t.Run("values", func(t *testing.T) {
		for expression, want := range map[string]string{
			"'12345678901234567890123456789012345678'::NUMBER(38, 0)": "12345678901234567890123456789012345678",
			"'12345678901234567890.1234567890'::NUMBER(38, 10)":       "12345678901234567890.1234567890",
			"0.1::FLOAT":                                           "0.1",
			"TRUE":                                                 "true",
			"TO_BINARY('00FF', 'HEX')":                             `"AP8="`,
			"'0001-01-01'::DATE":                                   `"0001-01-01"`,
			"'23:59:59.123456789'::TIME":                           `"23:59:59.123456789"`,
			`PARSE_JSON('{"b":[1],"a":"x"}')`:                      `{"a":"x","b":[1]}`,
			"ARRAY_CONSTRUCT(1, NULL)":                             "[1,null]",
			"[1, 2]::VECTOR(INT, 2)":                               "[1,2]",
			"{'a': 1}::MAP(TEXT, INT)":                             `{"a":1}`,
			"'2026-01-31 10:00:00.123456789'::TIMESTAMP_NTZ":       `"2026-01-31T10:00:00.123456789"`,
			"'2026-01-31 10:00:00.123456789+01:00'::TIMESTAMP_TZ":  `"2026-01-31T09:00:00.123456789Z"`,
			"'2026-01-31 10:00:00.123456789+01:00'::TIMESTAMP_LTZ": `"2026-01-31T09:00:00.123456789Z"`,
		} {
			sink, _, err := open.Try(t, at.String(), "", "SELECT "+expression+" AS v", nil)
			if got := strings.Join(sink.Rows, " "); got != want || err != nil {
				t.Errorf("%s: got %s, %q, %v; want %s", expression, got, sink.Failures, err, want)
			}
		}
	})
}

var thousand = "SELECT column1 AS n FROM VALUES (0)" + strings.Repeat(", (1)", 999)
