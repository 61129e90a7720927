package files

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/files/internal/format"
)

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text))
	w.Close()
	return b.String()
}

func inMemory(name, content string) format.File {
	return format.File{Name: name, Content: strings.NewReader(content), At: strings.NewReader(content), Size: int64(len(content))}
}

// columnRecorder notes a part's columns instead of its file.
type columnRecorder struct{ recorder }

func (r *columnRecorder) Begin(part extract.Part) error {
	for _, column := range part.Columns {
		r.seen = append(r.seen, column.Name)
	}
	return nil
}

// expect takes what is read under the key id, or "!" and part of the error.
func expect(t *testing.T, o format.Options, name, content, want string) {
	t.Helper()
	reader, err := format.New(o)
	must(t, err)
	var r columnRecorder
	err = reader.Read(t.Context(), inMemory(name, content), []string{"id"}, &r)
	if part, fails := strings.CutPrefix(want, "!"); fails {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("%.80q: got %v; want an error with %q", content, err, part)
		}
	} else if got := strings.Join(r.seen, " "); got != want || err != nil {
		t.Errorf("%.80q:\n got %.900s, %v\nwant %.900s", content, got, err, want)
	}
}

var csvCases = map[string]string{
	"\ufeffid;zip\n1;00042\n2;x;extra\n3;NA":     `id zip 2:["1" "00042"] 3:failed 4:["3" "NA"]`,
	"id,a\r\n1,\"x\r\n\"\"y\"\"\"\r\n2,\"\"\r\n": `id a 2:["1" "x\r\n\"y\""] 4:["2" null]`,
	"id\ta\r1\t5\" nail\r\r2\t\r":                `id a 2:["1" "5\" nail"] 4:["2" null]`,
	"sep=:\nid:a\n1:b\n":                         `id a 3:["1" "b"]`,
	"Report, March;;\n\n ID ;a;\n;;\n1;1,5;\n":   `ID a 5:["1" "1,5"]`,
	"Sorted by,id\nid,a,b\n1,2,3\n":              `id a b 3:["1" "2" "3"]`,
	",id,lang\n0,5,id\n":                         `column_1 id lang 2:["0" "5" "id"]`,
	"id|a|a|a_2\n1|2|3|4\n":                      `id a a_3 a_2 2:["1" "2" "3" "4"]`,
	"id, a, b\n1, x, \"y, z\"\n":                 `id a b 2:["1" "x" "y, z"]`,
	"id,a\n1, x \n":                              `id a 2:["1" " x "]`,
	"id,a\n1,x,\n2,y,\n":                         `id a 2:["1" "x"] 3:["2" "y"]`,
	"id,a,b\n1,Lee, Ann,\n2,y,\n3\n":             `id a b 2:failed 3:["2" "y" null] 4:failed`,
	"id,a\n1,\"x\n2,y\n3,\"z\"\n":                `id a 2:failed 3:["2" "y"] 4:["3" "z"]`,
	"id,a\n1,x\n\ufeffid,a\n2,y\n":               `id a 2:["1" "x"] 4:["2" "y"]`,
	"id, a\n1, x\nID, A,\n2, y\n":                `id a 2:["1" "x"] 4:["2" "y"]`,
	"id,a\n1,x\n\ufeff\"id\",\"a\"\n2,y\n":       `id a 2:["1" "x"] 4:["2" "y"]`,
	"id,en,de\nid,ID,Nr\nen,x,y\n":               `id en de 2:["id" "ID" "Nr"] 3:["en" "x" "y"]`,
	"id,a,b\n1,a,b\n":                            `id a b 2:["1" "a" "b"]`,
	"id,a,b\n1,x,y\nb,id,a\ny,2,x\n":             `!line 3 is another header`,
	"id,a,b\n1,x,y\nid,a,c\n2,x,z\n":             `!line 3 is another header`,
	"id,a\n1,x\n\nid,a,b\n2,x,y\n":               `!line 4 is another header`,
	"Sorted by,id,\nid,a,b\n1,2,3\n":             `id a b 3:["1" "2" "3"]`,
	"By,id,\nOn,Monday,\n,,\nid,a,b\n1,2,3\n":    `id a b 5:["1" "2" "3"]`,
	"id,a\n1,x\n\n2,id,z\n3,y\n":                 `id a 2:["1" "x"] 4:failed 5:["3" "y"]`,
	"id,a\n":                                     `id a`,
	"id,a\n1,\"x\n2,y\n":                         `!line 2: a quote is never closed`,
	"id,a,b\n1,x,y\n2,x":                         `!line 3: the file ends after 2 of 3 cells`,
	"id,a\n1,caf\xe9\n":                          `!line 2: the text is not UTF-8; set the dataset's encoding`,
	"i\x00d\x00\n\x00":                           `!encoding`,
	"user_id;a\n1;2\n":                           `!did you mean "user_id"`,
	"code,a,b\nde,German,1\nid,Indonesian,2\n":   `!no header has the column "id"`,
	"\n\n": `!allow_empty`,
}

func TestCSV(t *testing.T) {
	for content, want := range csvCases {
		expect(t, format.Options{}, "a.CSV", content, want)
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("id\ta\n1\té😀\n")
	expect(t, format.Options{}, "a.txt", utf16, `id a 2:["1" "é😀"]`)
	expect(t, format.Options{Encoding: "windows-1252", Separator: "~", Format: "csv"}, "a", "id~a\n1~\x80\n", `id a 2:["1" "€"]`)
	expect(t, format.Options{AllowEmpty: true}, "a.csv", "", "")
	expect(t, format.Options{}, "a.dat", "id\n", "!set format")
}

var jsonCases = map[string]string{
	"{\"id\": 12345678901234567890, \"a\": 1.10}\r\n\r\n{oops\n[]\n{\"id\":2}": `1:{"a":1.10,"id":12345678901234567890} 3:failed 4:failed 5:{"id":2}`,
	"\ufeff[\n {\"id\": \"]\\\"\"},\n 5,\n {\"id\": [{}]}\n]\n":                `2:{"id":"]\""} 3:failed 4:{"id":[{}]}`,
	"{\n\"id\": 1\n}\n{\n\"id\": 2\n}":                                         `1:{"id":1} 4:{"id":2}`,
	`{"count":1,"data":[{"ID":1}]}`:                                            `!set records_path: data`,
	`{"id":1,"items":[{"id":2}]}`:                                              `1:{"id":1,"items":[{"id":2}]}`,
	"[]":                                                                       ``,
	"{\"id\":1}\n{\"id\":":                                                     `!line 2: the JSON is not complete`,
	`[{"id":1},`:                                                               `!not complete`,
	`[{"id":1}`:                                                                `!not complete`,
	`[{"id":1}][{"id":2}]`:                                                     `!the end of the file`,
	"{\"id\":\"\xe9\"}\n":                                                      `!encoding`,
}

func TestJSON(t *testing.T) {
	for content, want := range jsonCases {
		expect(t, format.Options{}, "a.json", content, want)
		expect(t, format.Options{}, "a.jsonl", content, want)
	}
}

func TestRowsInsideAnEnvelopeAreNamed(t *testing.T) {
	reader, err := format.New(format.Options{})
	must(t, err)
	_, err = reader.Describe(t.Context(), inMemory("a.json", `{"data": [{"id": 1}], "errors": []}`), []string{"id"})
	if err == nil || !strings.Contains(err.Error(), `its list "data"`) {
		t.Errorf("got %v", err)
	}
}

func TestRowsAcrossRefills(t *testing.T) {
	var csv, lines, array, wantCSV, wantJSON strings.Builder
	for i := range 4000 {
		pad := strings.Repeat("é", i%211)
		fmt.Fprintf(&csv, "%d,\"%s\"\"\n\"\r\n", i, pad)
		fmt.Fprintf(&wantCSV, ` %d:["%d" "%s\"\n"]`, 2+2*i, i, pad)
		fmt.Fprintf(&lines, "{\"id\":\"%s\"}\r\n", pad)
		fmt.Fprintf(&array, "{\"id\":\"%s\"},\r\n", pad)
		fmt.Fprintf(&wantJSON, ` %d:{"id":"%s"}`, 1+i, pad)
	}
	expect(t, format.Options{}, "a.csv", "id,a\r\n"+csv.String(), "id a"+wantCSV.String())
	expect(t, format.Options{}, "a.jsonl", lines.String(), wantJSON.String()[1:])
	expect(t, format.Options{}, "a.json", "["+strings.TrimSuffix(array.String(), ",\r\n")+"]", wantJSON.String()[1:])
}

func TestEveryCutOfACompressedFileFails(t *testing.T) {
	const content = "id,a\n1,x\n2,y\n"
	encoder, err := zstd.NewWriter(nil)
	must(t, err)
	for name, packed := range map[string]string{"a.csv.gz": gzipped(content), "a.csv.zst": string(encoder.EncodeAll([]byte(content), nil))} {
		expect(t, format.Options{}, name, packed, `id a 2:["1" "x"] 3:["2" "y"]`)
		for n := range len(packed) {
			expect(t, format.Options{}, name, packed[:n], "!")
		}
	}
}

func TestARowWithoutEndIsRefused(t *testing.T) {
	expect(t, format.Options{}, "a.csv", "id\n1\n2\n\""+strings.Repeat("x", 33<<20), "!line 4: a row is longer than 32 MiB")
}

func TestCSVThatCostsMoreThanItHoldsIsRefused(t *testing.T) {
	expect(t, format.Options{}, "a.csv", "id,a\n1,x\n2,y\n3,z\n4,"+strings.Repeat("\x01", 6<<20)+"\n5,w\n", `id a 2:["1" "x"] 3:["2" "y"] 4:["3" "z"] 5:failed 6:["5" "w"]`)
	expect(t, format.Options{}, "a.csv", "id\n1\n2\n3"+strings.Repeat("\n", 5_000_002), "!more than 5000000 empty rows")
}

func TestDescribeWithoutAKey(t *testing.T) {
	reader, err := format.New(format.Options{})
	must(t, err)
	for _, c := range [][3]string{
		{"a.csv", "Prices, net\n\nsku;price;note\n1;1,5;\n2;2,5;x\n3;3,5;y\n", "[{sku string} {price string} {note string}]"},
		{"a.csv", "sku\n1\n", "[{sku string}]"},
		{"a.jsonl", `{"a":1,"b":null}` + "\n" + `{"a":1.5,"b":true,"c":[]}`, "[{a number} {b boolean} {c json}]"},
	} {
		if described, err := reader.Describe(t.Context(), inMemory(c[0], c[1]), nil); fmt.Sprint(described.Columns) != c[2] || err != nil {
			t.Errorf("%q: %v, %v", c[1], described, err)
		}
	}
}

// checker holds a source to its promise of one JSON value for each column.
type checker struct {
	t       testing.TB // nil only counts
	columns int
	rows    int
}

func (*checker) Clock(time.Time)                 {}
func (*checker) Fail(int, [][]byte, error) error { return nil }
func (c *checker) Begin(part extract.Part) error { c.columns = len(part.Columns); return nil }
func (c *checker) Object(_ int, object []byte) error {
	c.columns = 1
	return c.Row(0, [][]byte{object})
}

func (c *checker) Row(_ int, values [][]byte) error {
	c.rows++
	for _, value := range values {
		if c.t != nil && (!json.Valid(value) || len(values) != c.columns) {
			c.t.Fatalf("row %q", values)
		}
	}
	return nil
}

func fuzzFormat(f *testing.F, name string, others ...format.Options) {
	f.Fuzz(func(t *testing.T, content string) {
		for _, o := range append([]format.Options{{}}, others...) {
			reader, err := format.New(o)
			must(t, err)
			for _, key := range [][]string{nil, {"id"}, {"_file", "_line"}} {
				_ = reader.Read(t.Context(), inMemory(name, content), key, &checker{t: t})
			}
		}
	})
}

func FuzzCSV(f *testing.F) {
	for content := range csvCases {
		f.Add(content)
	}
	fuzzFormat(f, "a.csv", format.Options{Header: new(false), Escape: "backslash"},
		format.Options{RowNames: true, Quote: "single", Escape: "backslash_in_quotes", NullValues: []string{"x"}})
}

func FuzzJSON(f *testing.F) {
	for content := range jsonCases {
		f.Add(content)
	}
	fuzzFormat(f, "a.json", format.Options{RecordsPath: "data"})
}

func readManyRows(t testing.TB, content string) int {
	reader, err := format.New(format.Options{})
	must(t, err)
	var c checker
	must(t, reader.Read(t.Context(), inMemory("a.csv", content), []string{"id"}, &c))
	return c.rows
}

func manyRows(n int) string {
	return "id,name,email,note,joined\n" + strings.Repeat("12345,Zoë Smith,zoe@example.com,\"a, \"\"b\"\"\",2024-03-05T10:00:00Z\n", n)
}

func TestCSVDoesNotAllocateForEachRow(t *testing.T) {
	allocations := func(rows int) float64 {
		content := manyRows(rows)
		return testing.AllocsPerRun(1, func() { readManyRows(t, content) })
	}
	if few, many := allocations(10_000), allocations(20_000); many > few+100 {
		t.Errorf("%v allocations, and %v for twice the rows", few, many)
	}
}

func BenchmarkCSV(b *testing.B) {
	content := manyRows(200_000)
	b.SetBytes(int64(len(content)))
	for b.Loop() {
		readManyRows(b, content)
	}
}
