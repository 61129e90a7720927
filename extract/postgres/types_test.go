package postgres

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/testkit/testserver"
	"github.com/waybill/waybill/schemas"
)

var typeTable = []struct {
	sql, json string
	kind      schemas.Type
}{
	{`true`, `true`, "boolean"},
	{`(-32768)::int2`, `-32768`, "integer"},
	{`9223372036854775807`, `9223372036854775807`, "integer"},
	{`4294967295::oid`, `4294967295`, "integer"},
	{`2418474.1033662776::numeric(38,18)`, `2418474.103366277600000000`, "number"},
	{`-0.05`, `-0.05`, "number"},
	{`'NaN'::numeric`, `"NaN"`, "number"},
	{`'-Infinity'::numeric`, `"-Infinity"`, "number"},
	{`0.1::float4`, `0.1`, "number"},
	{`0.1::float8 + 0.2`, `0.30000000000000004`, "number"},
	{`1e300::float8`, `1e+300`, "number"},
	{`'Infinity'::float8`, `"Infinity"`, "number"},
	{`(-1234567.05)::money`, `-1234567.05`, "number"},
	{`E'Zoë 😀 "\\\n\x01<&>{,}'::text`, `"Zoë 😀 \"\\\n\u0001<&>{,}"`, "string"},
	{`''::varchar`, `""`, "string"},
	{`'NULL'::text`, `"NULL"`, "string"},
	{`'ab'::char(5)`, `"ab"`, "string"},
	{`'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid`, `"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"`, "string"},
	{`'\x00ff10'::bytea`, `"AP8Q"`, "string"},
	{`''::bytea`, `""`, "string"},
	{`'{"n":1234567890123456789, "b":[1.10], "aa":null}'::jsonb`, `{"aa":null,"b":[1.10],"n":1234567890123456789}`, "json"},
	{`' {"z": "\u00e9", "a": 1e400} '::json`, `{"a":1e400,"z":"é"}`, "json"},
	{`'1999-12-31'::date`, `"1999-12-31"`, "date"},
	{`'0044-03-15 BC'::date`, `"-0043-03-15"`, "date"},
	{`'5874897-12-31'::date`, `"5874897-12-31"`, "date"},
	{`'-infinity'::date`, `"-Infinity"`, "date"},
	{`'1969-12-31 23:59:59.12'::timestamp`, `"1969-12-31T23:59:59.12"`, "timestamp"},
	{`'294276-12-31 23:59:59.999999'::timestamp`, `"294276-12-31T23:59:59.999999"`, "timestamp"},
	{`'2026-07-01 16:30:00.000001+02'::timestamptz`, `"2026-07-01T14:30:00.000001Z"`, "timestamp"},
	{`'0001-01-01 00:00:00+00 BC'::timestamptz`, `"0000-01-01T00:00:00Z"`, "timestamp"},
	{`'infinity'::timestamptz`, `"Infinity"`, "timestamp"},
	{`'24:00'::time`, `"24:00:00"`, "string"},
	{`'10:00:00.5+05:30'::timetz`, `"10:00:00.5+05:30"`, "string"},
	{`make_interval(1, 2, 0, -3, 4, 5, 6.5)`, `"P1Y2M-3DT4H5M6.5S"`, "string"},
	{`'10.0.0.0/8'::cidr`, `"10.0.0.0/8"`, "string"},
	{`B'0101'`, `"0101"`, "string"},
	{`'<a/>'::xml`, `"<a/>"`, "string"},
	{`'(1,2),(3,4)'::box`, `"(3,4),(1,2)"`, "string"},
	{`point(0.1::float8 + 0.2, 1)`, `"(0.30000000000000004,1)"`, "string"},
	{`'1 2'::int2vector::text`, `"1 2"`, "string"},
	{`'so so'::mood`, `"so so"`, "string"},
	{`5::positive`, `5`, "integer"},
	{`'[1,5]'::int4range`, `"[1,6)"`, "string"},
	{`'empty'::tstzrange`, `"empty"`, "string"},
	{`daterange('2026-01-02', NULL)`, `"[2026-01-02,)"`, "string"},
	{`tstzrange('2026-01-01 00:00Z', 'infinity')`, `"[2026-01-01T00:00:00Z,infinity)"`, "string"},
	{`tstzmultirange(tstzrange(NULL, '2026-01-01 00:00Z'))`, `"{(,2026-01-01T00:00:00Z)}"`, "string"},
	{`'b=>NULL, "a N>,"=>"\""'::hstore`, `{"a N>,":"\"","b":null}`, "json"},
	{`ROW('a "b" \', '2026-01-01 00:00Z', '{1,2}')::visit`, `{"at":"2026-01-01T00:00:00Z","n":[1,2],"who":"a \"b\" \\"}`, "json"},
	{`ROW('', NULL, NULL)::visit`, `{"at":null,"n":null,"who":""}`, "json"},
	{`ROW(1, NULL, 'a,b')`, `["1",null,"a,b"]`, "json"},
	{`'{}'::int[]`, `[]`, "json"},
	{`'[0:1][2:3]={{1,2},{NULL,4}}'::int[]`, `[[1,2],[null,4]]`, "json"},
}

// Each value is read alone and inside an array, which come in different formats.
func TestTypes(t *testing.T) {
	t.Parallel()
	db := testserver.Postgres(t)
	testserver.Exec(t, db, `CREATE EXTENSION hstore; CREATE TYPE mood AS ENUM ('so so');
		CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE TYPE visit AS (who text, at timestamptz, n positive[])`)
	var selected []string
	for _, test := range typeTable {
		selected = append(selected, fmt.Sprintf("%[1]s, ARRAY[%[1]s, %[1]s]", test.sql))
	}
	for _, setting := range []string{
		"TimeZone = UTC",
		"TimeZone = 'America/St_Johns'; DateStyle = German; IntervalStyle = sql_standard; bytea_output = escape; extra_float_digits = -5; client_encoding = LATIN1",
	} {
		for assignment := range strings.SplitSeq(setting, ";") {
			testserver.Exec(t, db, "ALTER DATABASE "+databaseName(db)+" SET "+assignment)
		}
		sink := newSource.Read(t, db, "", "SELECT "+strings.Join(selected, ", "))
		if len(sink.Rows) != 1 {
			t.Fatal(sink.Failures)
		}
		values := strings.Split(sink.Rows[0], "|")
		for i, test := range typeTable {
			if values[2*i] != test.json || sink.Columns[2*i].Type != test.kind {
				t.Errorf("%s: got %s %s, want %s %s", test.sql, sink.Columns[2*i].Type, values[2*i], test.kind, test.json)
			}
			if want := "[" + test.json + "," + test.json + "]"; values[2*i+1] != want && test.json != "[]" {
				t.Errorf("array of %s: got %s", test.sql, values[2*i+1])
			}
		}
	}
}

func TestATypeIsFollowedOnlySoDeep(t *testing.T) {
	t.Parallel()
	db, types := testserver.Postgres(t), "CREATE TYPE t0 AS (n int);"
	for i := range schemas.MaxDepth {
		types += fmt.Sprintf("CREATE TYPE t%d AS (n t%d);", i+1, i)
	}
	testserver.Exec(t, db, types)
	source, err := New(Options{URL: db, SQL: fmt.Sprintf("SELECT NULL::t%d AS deep", schemas.MaxDepth)})
	if err == nil {
		_, err = source.Describe(t.Context(), extract.Request{})
	}
	if !strings.Contains(fmt.Sprint(err), "levels deep") {
		t.Errorf("got %v", err)
	}
}

func TestMoneyInAnyLocale(t *testing.T) {
	for _, test := range []struct {
		printed string
		scale   int
		want    string
	}{{"-1.234,50 €", 2, "-1234.50"}, {"($0.05)", 2, "-0.05"}, {"￥1,000", 0, "1000"}, {"د.ك. 1.250", 3, "1.250"}} {
		if got, err := textMoney(test.scale)(nil, []byte(test.printed)); string(got) != test.want || err != nil {
			t.Errorf("%s: got %s, %v", test.printed, got, err)
		}
	}
}

// Any text survives being quoted as an element, and no input causes a panic.
func FuzzNested(f *testing.F) {
	for _, seed := range []string{`{{1,NULL},{"a\"",b}}`, `[0:1]={a,b}`, `(1,,"a""b")`, `"a"=>NULL`, `["2026-01-01 00:00:00-03:30 BC",)`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		array := textArray(textString, ',')
		composite := textComposite([]field{{"a", 0, array}})
		for _, encode := range []encoder{array, composite, textRecord, textHstore, textTimeRange(textTimestamp(true)), textDate, textMoney(2)} {
			_, _ = encode(nil, text)
		}
		escaped := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(string(text))
		got, err := array(nil, []byte(`{"`+escaped+`"}`))
		if want := append(schemas.AppendString([]byte("["), text), ']'); err != nil || !bytes.Equal(got, want) {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	})
}
