package convert

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/waybill/waybill/schemas"
)

// cases map a JSON value to its result, or to "!" and part of the error.
type cases map[string]string

func check(t *testing.T, kind schemas.Type, o Options, all cases) {
	t.Helper()
	convert, err := New(kind, o)
	if err != nil {
		t.Fatal(err)
	}
	for value, want := range all {
		got, err := convert([]byte("0"), []byte(value))
		if part, fails := strings.CutPrefix(want, "!"); fails {
			if err == nil || !strings.Contains(err.Error(), part) || string(got) != "0" {
				t.Errorf("%s %+v %s = %s, %v; want an error with %q", kind, o, value, got, err, part)
			}
		} else if err != nil || string(got) != "0"+want {
			t.Errorf("%s %+v %s = %s, %v; want %s", kind, o, value, got[1:], err, want)
		}
	}
}

func TestAmounts(t *testing.T) {
	check(t, schemas.Number, Options{}, cases{
		`"$1250.50"`: `!set currency: "$"`, `"1.250,50 €"`: `!currency: "€"`, `"-US$1,250"`: `!currency: "US$"`, `"CHF 5"`: `!currency: "CHF"`,
		`"$"`: `!not a number`, `"ABC"`: `!not a number`, `"5$5"`: `!not a number`,
	})
	check(t, schemas.Number, Options{Currency: []string{"$", "US$", "EUR"}}, cases{
		`"$1250.50"`: `1250.50`, `"-$5"`: `-5`, `"$ -5"`: `-5`, `"($1,250.50)"`: `-1250.50`, `"$(5)"`: `-5`, `"US$5"`: `5`, `"12,5 EUR"`: `12.5`, `"7"`: `7`,
		`"$1,250"`: `!decimal_separator`, `"£5"`: `!currency: "£"`, `"$5M"`: `!not a number`, `"$5 - $6"`: `!not a number`,
	})
	check(t, schemas.Integer, Options{Currency: []string{"$"}}, cases{`"$5.00"`: `5`, `"$5.50"`: `!whole`})
}

func TestSerialDates(t *testing.T) {
	check(t, schemas.Date, Options{}, cases{`"45366"`: `!date_format: excel`, `45366.5`: `!date_format: excel`, `"366"`: `!date_format: excel`})
	check(t, schemas.Date, Options{DateFormat: "excel"}, cases{
		`"45366"`: `"2024-03-15"`, `45366.0`: `"2024-03-15"`, `"59"`: `"1900-02-28"`, `"61"`: `"1900-03-01"`, `"20240305"`: `"2024-03-05"`, `"2024-03-05"`: `"2024-03-05"`,
		`"60"`: `!not a day`, `"0"`: `!not a day`, `"45366.5"`: `!time of day`, `"-1"`: `!not a date`,
	})
	check(t, schemas.Timestamp, Options{DateFormat: "excel"}, cases{`"45366,6041666667"`: `"2024-03-15T14:30:00"`, `45366.000005787`: `"2024-03-15T00:00:00.5"`})
	check(t, schemas.Date, Options{DateFormat: "excel_1904"}, cases{`"43904"`: `"2024-03-15"`})
}

func TestNullMarkers(t *testing.T) {
	for _, kind := range []schemas.Type{schemas.Integer, schemas.Number, schemas.Boolean, schemas.Date, schemas.Timestamp, schemas.JSON} {
		check(t, kind, Options{}, cases{`"\\N"`: `!null_values: ['\N']`, `"NULL"`: `!null_values`, `"n/a"`: `!null_values`})
		check(t, kind, Options{NullValues: []string{`\N`, "-999"}}, cases{`" \\N"`: `null`, `-999`: `null`, `"NULL"`: `!null_values`})
	}
	check(t, schemas.String, Options{NullValues: []string{"NA"}}, cases{`"NA"`: `"NA"`})
}

func TestNonFiniteJSON(t *testing.T) {
	check(t, schemas.JSON, Options{}, cases{
		`"[NaN,-Infinity, inf,null,-1,\"NaN\"]"`: `["NaN","-Infinity","Infinity",null,-1,"NaN"]`, `"{NaN:1}"`: `!not valid JSON`, `"[NaNa]"`: `!not valid JSON`,
	})
}

func TestNumbers(t *testing.T) {
	check(t, schemas.Number, Options{}, cases{
		`null`: `null`, `" "`: `null`, `1.234`: `1.234`, `" +5 "`: `5`, `"007.50"`: `7.50`, `".5"`: `0.5`, `"5."`: `5`,
		`"1,234.50"`: `1234.50`, `"1.234,50"`: `1234.50`, `"1 234"`: `1234`, `"1 234,567"`: `1234.567`, `"1'234.5"`: `1234.5`,
		`"12,5"`: `12.5`, `"0,123"`: `0.123`, `"1234.567"`: `1234.567`, `"1.234.567"`: `1234567`, `"12,34,567"`: `1234567`,
		`"(12.5)"`: `-12.5`, `"12.5-"`: `-12.5`, `"−3"`: `-3`, `"1.234E+05"`: `1.234e5`, `"1,234e-5"`: `1.234e-5`, `"1.234E+00"`: `1.234`,
		`"2418474.103366277600000001"`: `2418474.103366277600000001`, `"-inf"`: `"-Infinity"`, `"NaN"`: `"NaN"`,
		`"1,234"`: `!decimal_separator`, `"1.234"`: `!decimal_separator`, `"1,2,3"`: `!"1,2,3" is not a number`,
		`"12%"`: `!not a number`, `"-"`: `!null_values`, `"+"`: `!not a number`, `","`: `!not a number`, `"1 2"`: `!not a number`, `true`: `!not a number`,
		`"` + strings.Repeat("é", 99) + `"`: `!é…" is not`,
	})
	check(t, schemas.Number, Options{DecimalSeparator: ","}, cases{
		`"1,234"`: `1.234`, `"1.234"`: `1234`, `1.234`: `1.234`, `"12.5"`: `!decimal_separator ","`,
		`"1,234E+05"`: `1.234e5`, `"1.234E+05"`: `!decimal_separator ","`,
	})
	check(t, schemas.Number, Options{DecimalSeparator: "."}, cases{`"1,234"`: `1234`, `"1.234"`: `1.234`, `"12,5"`: `!decimal_separator`})
	check(t, schemas.Integer, Options{}, cases{
		`"00042"`: `42`, `"-0"`: `0`, `"1.0"`: `1`, `1e3`: `1000`, `"1.50e2"`: `150`, `"100e-2"`: `1`, `2.000`: `2`, `"-1 000"`: `-1000`,
		`"18446744073709551616"`: `18446744073709551616`, `1.5`: `!whole`, `"1e-999999"`: `!whole`, `"1e999999"`: `!exponent`,
		`"1,000"`: `!decimal_separator`, `"NaN"`: `!null_values`,
	})
}

func TestDates(t *testing.T) {
	const march5, christmas = `"2024-03-05"`, `"2024-12-25"`
	check(t, schemas.Date, Options{}, cases{
		march5: march5, `"2024/3/5"`: march5, `"20240305"`: march5, `20240305`: march5, `"5 Mar 2024"`: march5,
		`"Tuesday, March 5th, 2024"`: march5, `"05-MAR-2024"`: march5, `"2024年3月5日"`: march5, `"2024-03-05 00:00:00"`: march5,
		`"25.12.2024"`: christmas, `"12/25/2024"`: christmas, `"3/3/2024"`: `"2024-03-03"`, `"0000-00-00"`: `null`,
		`"01/02/2024"`: `!date_format`, `"01.02.2024"`: `!date_format`, `"25/12/24"`: `!date_format`, `"5-Mar-24"`: `!date_format`,
		`"2023-02-29"`: `!calendar`, `"2024-13-01"`: `!calendar`, `"2024-03-05T10:00:00Z"`: `!timestamp`, `45356`: `!spreadsheet`,
		`"March 2024"`: `!not a date`, `"0044-03-15 BC"`: `!not a date`, `"-0044-03-15"`: `!not a date`,
	})
	for _, format := range []string{"DD/MM/YYYY", "d.m.yyyy", "%d/%m/%Y", "02/01/2006", "2/1/2006 3:04 PM", "dd/MM/yyyy HH:mm:ss", "DDMMYYYY", "%-d/%-m/%Y %H:%M"} {
		check(t, schemas.Date, Options{DateFormat: format}, cases{
			`"05/03/2024"`: march5, `"5.3.2024"`: march5, `"05032024"`: march5, march5: march5, `"12/25/2024"`: `!date_format`,
			`"20240305"`: march5, `"20111105"`: `"2011-11-05"`, `"20112005"`: `"2005-11-20"`,
		})
	}
	for _, format := range []string{"MM/DD/YY", "%D", "01/02/06"} {
		check(t, schemas.Date, Options{DateFormat: format}, cases{`"3/5/24"`: march5, `"03/05/2024"`: march5, `"3/5/69"`: `"1969-03-05"`, `"20240305"`: march5})
	}
	check(t, schemas.Date, Options{DateFormat: "YYYY-MM-DD"}, cases{`"01/02/2024"`: `!ambiguous`})
}

func TestTimestamps(t *testing.T) {
	const local, instant = `"2024-03-05T14:30:00"`, `"2024-03-05T14:30:00Z"`
	check(t, schemas.Timestamp, Options{}, cases{
		local: local, instant: instant, `"2024-03-05 14:30"`: local, `"March 5, 2024 at 2:30 PM"`: local, `"20240305T143000Z"`: instant,
		`"2024-03-05 15:30:00+01"`: instant, `"2024-03-05T09:00:00-05:30"`: instant, `"Tue, 05 Mar 2024 14:30:00 GMT"`: instant,
		`"Tue Mar 5 14:30:00 UTC 2024"`: instant, `"2024-03-05 15:30:00 +0100 CET"`: instant, `"2024-03-05 16:30 GMT+2"`: instant,
		`"2024-03-05 14:30:00.1234567891230"`: `"2024-03-05T14:30:00.123456789123"`, `"2024-03-05 14:30:00,000"`: local,
		`"2024-03-05 12:05 a.m."`: `"2024-03-05T00:05:00"`, `"2024-03-05 12pm"`: `"2024-03-05T12:00:00"`, `"2024-03-05"`: `"2024-03-05T00:00:00"`,
		`"2024-03-05 14:30 CST"`: `!time zone`, `"2024-03-05 25:00"`: `!time of day`, `"2024-03-05 14:30 AM"`: `!time of day`, `1709649000`: `!unix`,
	})
	check(t, schemas.Timestamp, Options{DateFormat: "unix"}, cases{`1709649000`: instant, `"1709649000.50"`: `"2024-03-05T14:30:00.5Z"`, local: local})
	check(t, schemas.Timestamp, Options{DateFormat: "unix_ms"}, cases{`1709649000012`: `"2024-03-05T14:30:00.012Z"`})
}

func TestOtherTypes(t *testing.T) {
	check(t, schemas.Boolean, Options{}, cases{`"Yes"`: `true`, `"TRUE"`: `true`, `1`: `true`, `" f "`: `false`, `false`: `false`, `2`: `!boolean`})
	check(t, schemas.String, Options{}, cases{`" a "`: `" a "`, `1.50`: `"1.50"`, `{"a":1}`: `"{\"a\":1}"`, `null`: `null`})
	check(t, schemas.JSON, Options{}, cases{`"{\"b\": 1, \"a\": 2.0}"`: `{"a":2.0,"b":1}`, `[1]`: `[1]`, `"{"`: `!json`})
}

func TestBadOptions(t *testing.T) {
	for o, want := range map[*Options]string{
		{DateFormat: "MM/YYYY"}: "date_format", {DateFormat: "%j"}: "date_format", {DateFormat: "european"}: "date_format",
		{DecimalSeparator: ";"}: "decimal_separator",
	} {
		if _, err := New(schemas.String, *o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v", o, err)
		}
	}
	if _, err := New("float", Options{}); err == nil {
		t.Error("an unknown type was accepted")
	}
}

func TestCleanValuesDoNotAllocate(t *testing.T) {
	dst := make([]byte, 0, 100)
	for kind, text := range map[schemas.Type]string{
		schemas.Integer: `"-42"`, schemas.Number: `"1234.50"`, schemas.Boolean: `"true"`,
		schemas.Date: `"2024-03-05"`, schemas.Timestamp: `"2024-03-05T14:30:00.5Z"`,
	} {
		convert, _ := New(kind, Options{})
		value := []byte(text)
		if n := testing.AllocsPerRun(10, func() { _, _ = convert(dst, value) }); n > 0 {
			t.Errorf("%s: %v allocations", kind, n)
		}
	}
}

// FuzzConvert checks that every result is JSON that converts to itself.
func FuzzConvert(f *testing.F) {
	for _, seed := range []string{"1.234,50", "(1e3)", "5 Mar 2024 2:30 PM +01:00", "20240305T143000Z", "1709649000.5"} {
		f.Add(seed, "")
		f.Add(seed, "DD/MM/YY")
		f.Add(seed, "unix_ms")
	}
	f.Fuzz(func(t *testing.T, text, format string) {
		for _, kind := range []schemas.Type{schemas.Integer, schemas.Number, schemas.Boolean, schemas.Date, schemas.Timestamp} {
			convert, err := New(kind, Options{DateFormat: format})
			if err != nil || !utf8.ValidString(text) {
				return
			}
			once, err := convert(nil, schemas.AppendString(nil, text))
			if err != nil {
				continue
			}
			plain, _ := New(kind, Options{})
			if twice, err := plain(nil, once); !json.Valid(once) || err != nil || string(twice) != string(once) {
				t.Errorf("%s %q = %s, then %s, %v", kind, text, once, twice, err)
			}
		}
	})
}
