package clickhouse

import (
	"fmt"
	"strings"
	"testing"

	"github.com/waybill/waybill/internal/testkit/testserver"
	"github.com/waybill/waybill/schemas"
)

func TestTypes(t *testing.T) {
	t.Parallel()
	db := testserver.ClickHouseHTTP(t)
	for _, test := range []struct {
		declared, sql, json string
		kind                schemas.Type
	}{
		{"UInt64", "18446744073709551615", "18446744073709551615", "integer"},
		{"Int128", "'-170141183460469231731687303715884105728'", "-170141183460469231731687303715884105728", "integer"},
		{"Float32", "0.1", "0.1", "number"},
		{"Float64", "-inf", `"-Infinity"`, "number"},
		{"Decimal(38,18)", "'2418474.1033662776'", "2418474.1033662776", "number"},
		{"Decimal64(2)", "'123.1'", "123.1", "number"},
		{"Bool", "true", "true", "boolean"},
		{"String", `'Zoë\n'`, `"Zoë\n"`, "string"},
		{"FixedString(5)", "'ab'", `"ab"`, "string"},
		{"Enum8('a, (b' = 1)", "1", `"a, (b"`, "string"},
		{"UUID", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", `"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"`, "string"},
		{"IPv4", "'10.0.0.1'", `"10.0.0.1"`, "string"},
		{"IPv6", "'2001:db8::1'", `"2001:db8::1"`, "string"},
		{"Date", "'2018-11-04'", `"2018-11-04"`, "date"},
		{"Date32", "'1900-01-01'", `"1900-01-01"`, "date"},
		{"DateTime('Asia/Tokyo')", "'2026-01-01 09:00:00'", `"2026-01-01T00:00:00Z"`, "timestamp"},
		{"DateTime64(9, 'UTC')", "'1969-12-31 23:59:59.123456789'", `"1969-12-31T23:59:59.123456789Z"`, "timestamp"},
		{"DateTime64(3, 'UTC')", "'2299-12-31 23:59:59.5'", `"2299-12-31T23:59:59.5Z"`, "timestamp"},
		{"Time64(3)", "'-100:02:03.5'", `"-100:02:03.5"`, "string"},
		{"LowCardinality(Nullable(String))", "'a'", `"a"`, "string"},
		{"SimpleAggregateFunction(max, Date)", "'2026-01-01'", `"2026-01-01"`, "date"},
		{"Array(Array(Nullable(UInt8)))", "[[1, NULL], []]", "[[1,null],[]]", "json"},
		{"Map(String, Nullable(Date))", "map('b', '2026-01-01', 'a', NULL)", `{"a":null,"b":"2026-01-01"}`, "json"},
		{"Map(UInt8, Array(Decimal(9,1)))", "map(2, [1.5], 10, [])", `{"10":[],"2":[1.5]}`, "json"},
		{"Tuple(Date, Nullable(Int8), Array(String))", "('2026-01-01', NULL, ['a'])", `["2026-01-01",null,["a"]]`, "json"},
		{"Tuple(z Date, `a b` Nullable(Int8))", "('2026-01-01', 1)", `{"a b":1,"z":"2026-01-01"}`, "json"},
		{"Polygon", "[[(1, 2.5)]]", "[[[1,2.5]]]", "json"},
		{"JSON", `'{"n":1234567890123456789,"a":{"b":[1]}}'`, `{"a":{"b":[1]},"n":1234567890123456789}`, "json"},
		{"Variant(String, UInt64)", "toUInt64(7)", "7", "json"},
		{"Dynamic", "[1, 2]", "[1,2]", "json"},
	} {
		value := fmt.Sprintf("CAST(%s AS %s)", test.sql, test.declared)
		// Where the type may be null, a NULL follows a value, which must not show through.
		second, query := test.json, "SELECT "+value+" AS v, [v] AS a FROM numbers(2)"
		if test.kind != schemas.JSON {
			second, query = "null", "SELECT if(number = 0, "+value+", NULL) AS v, [v] AS a FROM numbers(2)"
		}
		sink, _, err := newSource.Try(t, db+"?session_timezone=America/Sao_Paulo", "", query, nil)
		want := fmt.Sprintf("%[1]s|[%[1]s] %[2]s|[%[2]s]", test.json, second)
		if got := strings.Join(sink.Rows, " "); err != nil || got != want || sink.Columns[0].Type != test.kind {
			t.Errorf("%s: got %v %s, %v, %v; want %s %s", value, sink.Columns, got, sink.Failures, err, test.kind, want)
		}
	}
}

func FuzzParseType(f *testing.F) {
	for _, seed := range []string{"Map(String, Tuple(`a\\`` Date, b Enum8('(' = 1)))", "Nested(a Int8)", "Nullable()", "DateTime64(3, 'UTC')"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, declared string) {
		if parseType(declared).kind == "" {
			t.Errorf("%q has no kind", declared)
		}
	})
}
