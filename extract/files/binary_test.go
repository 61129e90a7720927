package files

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/deprecated"
	meta "github.com/parquet-go/parquet-go/format"
	"github.com/xuri/excelize/v2"
	"golang.org/x/text/encoding/unicode"

	"github.com/waybill/waybill/extract/files/internal/format"
)

func parquetOf[T any](t testing.TB, rows []T, options ...parquet.WriterOption) []byte {
	var b bytes.Buffer
	must(t, parquet.Write(&b, rows, options...))
	return b.Bytes()
}

type scalars struct {
	ID    uint64           `parquet:"id"`
	Price int64            `parquet:"price,decimal(4:18)"`
	Wide  [9]byte          `parquet:"wide,decimal(2:20)"`
	Day   int32            `parquet:"day,date"`
	At    int64            `parquet:"at,timestamp(microsecond)"`
	Old   deprecated.Int96 `parquet:"old"`
	UUID  [16]byte         `parquet:"uuid,uuid"`
	Ratio float32          `parquet:"ratio"`
	Data  []byte           `parquet:"data"`
	Note  *string          `parquet:"note"`
}

type nested struct {
	ID    int32            `parquet:"id"`
	Grid  [][]int32        `parquet:"grid,list"`
	Tags  map[int32]string `parquet:"tags"`
	Owner *owner           `parquet:"owner"`
}

type owner struct {
	Name   string   `parquet:"name"`
	Emails []string `parquet:"emails"`
}

var nestedRows = []nested{
	{1, [][]int32{{1, 2}, {}, {3}}, map[int32]string{2: "b", 10: "a"}, &owner{"Zoë", []string{"x", "y"}}},
	{ID: 2},
	{3, [][]int32{{4}}, nil, &owner{Name: "Al"}},
}

func TestParquetValues(t *testing.T) {
	content := parquetOf(t, []scalars{{
		ID: math.MaxUint64, Price: -5, Wide: [9]byte{0xff}, Day: -1, At: -1, Old: deprecated.Int96{1, 0, 2440589},
		UUID: [16]byte{15: 1}, Ratio: 0.1, Data: []byte{0xff},
	}})
	expect(t, format.Options{}, "a.parquet", string(content), `id price wide day at old uuid ratio data note `+
		`1:[18446744073709551615 -0.0005 -184467440737095516.16 "1969-12-31" "1969-12-31T23:59:59.999999Z" `+
		`"1970-01-02T00:00:00.000000001" "00000000-0000-0000-0000-000000000001" 0.1 "/w==" null]`)
	infinite := parquetOf(t, []struct {
		Day int32 `parquet:"id,date"`
		At  int64 `parquet:"at,timestamp(microsecond)"`
	}{{math.MaxInt32, -math.MaxInt64}})
	expect(t, format.Options{}, "a.parquet", string(infinite), `id at 1:["Infinity" "-Infinity"]`)
	for n := 0; n < len(content); n += 7 {
		expect(t, format.Options{}, "a.parquet", string(content[:n]), "!")
	}
}

func TestParquetNesting(t *testing.T) {
	for _, codec := range []parquet.WriterOption{
		parquet.Compression(&parquet.Snappy), parquet.Compression(&parquet.Zstd), parquet.Compression(&parquet.Gzip),
		parquet.Compression(&parquet.Brotli), parquet.Compression(&parquet.Lz4Raw), parquet.DataPageVersion(1),
	} {
		expect(t, format.Options{}, "a.parquet", string(parquetOf(t, nestedRows, codec, parquet.MaxRowsPerRowGroup(2))), `id grid tags owner `+
			`1:[1 [[1,2],[],[3]] {"10":"a","2":"b"} {"emails":["x","y"],"name":"Zoë"}] 2:[2 [] {} null] 3:[3 [[4]] {} {"emails":[],"name":"Al"}]`)
	}
}

// framed writes the older LZ4, as Hadoop does or as one bare block.
type framed struct {
	compress.Codec
	hadoop bool
}

func (framed) CompressionCodec() meta.CompressionCodec { return meta.Lz4 }

func (f framed) Encode(dst, src []byte) ([]byte, error) {
	block, err := f.Codec.Encode(nil, src)
	if dst = dst[:0]; f.hadoop {
		dst = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(dst, uint32(len(src))), uint32(len(block)))
	}
	return append(dst, block...), err
}

// sparing stores nothing for a page without values.
type sparing struct{ compress.Codec }

func (s sparing) Encode(dst, src []byte) ([]byte, error) {
	if len(src) == 0 {
		return dst[:0], nil
	}
	return s.Codec.Encode(dst, src)
}

func TestParquetFromOtherWriters(t *testing.T) {
	type row struct {
		ID   int32    `parquet:"id"`
		None *float32 `parquet:"none"`
	}
	for _, codec := range []compress.Codec{framed{&parquet.Lz4Raw, true}, framed{&parquet.Lz4Raw, false}, sparing{&parquet.Snappy}, sparing{&parquet.Gzip}} {
		expect(t, format.Options{}, "a.parquet", string(parquetOf(t, []row{{ID: 7}}, parquet.Compression(codec))), `id none 1:[7 null]`)
	}
}

func TestParquetPageSizesAreChecked(t *testing.T) {
	long := strings.Repeat("x", 2<<20)
	content := parquetOf(t, []struct{ ID, A string }{{long, long}}, parquet.Compression(&parquet.Zstd), parquet.DataPageStatistics(false))
	file, err := parquet.OpenFile(bytes.NewReader(content), int64(len(content)))
	must(t, err)
	// A page's header has its size, here 1 MiB or nearly 128, from its fourth byte.
	for size, want := range map[string]string{"\x80\x80\x80\x01": "!larger than it declares", "\xfe\xff\xff\x7f": "!its pages expand"} {
		for _, column := range file.Metadata().RowGroups[0].Columns {
			copy(content[column.MetaData.DataPageOffset+3:], size)
		}
		expect(t, format.Options{}, "a.parquet", string(content), want)
	}
}

func FuzzParquet(f *testing.F) {
	f.Add(string(parquetOf(f, nestedRows)))
	f.Add(string(parquetOf(f, []scalars{{}}, parquet.Compression(&parquet.Snappy))))
	fuzzFormat(f, "a.parquet")
}

func TestXLSX(t *testing.T) {
	book := excelize.NewFile()
	defer book.Close()
	save := func() string {
		b, err := book.WriteToBuffer()
		must(t, err)
		return b.String()
	}
	must(t, book.SetCellValue("Sheet1", "A1", "Notes"))
	_, err := book.NewSheet("Users")
	must(t, err)
	for cell, row := range map[string][]any{
		"A1": {"Users in March"},
		"B3": {" ID ", "sum", "day", "at", "ok", "zip", "span"},
		"B4": {1, 0.30000000000000004, 45356, time.Date(2024, 3, 5, 14, 30, 1, 0, time.UTC), true, 42, 1.5},
		"B6": {int64(1234567890123456), nil, "a\r\nb"},
		"B7": {3},
	} {
		must(t, book.SetSheetRow("Users", cell, &row))
	}
	for cell, code := range map[string]string{"C4": `0.0 "days"`, "D4": "dd/mm/yyyy", "G4": "00000", "H4": "[h]:mm"} {
		style, err := book.NewStyle(&excelize.Style{CustomNumFmt: &code})
		must(t, err)
		must(t, book.SetCellStyle("Users", cell, cell, style))
	}
	must(t, book.SetCellFormula("Users", "C7", "B7*2"))
	const want = `ID sum day at ok zip span 4:[1 0.3 "2024-03-05" "2024-03-05T14:30:01" true "00042" "36:00:00"] ` +
		`6:[1234567890123456 null "a\r\nb" null null null null] 7:failed`
	content := save()
	expect(t, format.Options{}, "a.xlsx", content, want)
	expect(t, format.Options{}, "a.xlsx", content[:len(content)-30], "!cut short")
	expect(t, format.Options{Sheet: "User"}, "a.xlsx", content, `!did you mean "Users"`)

	must(t, book.SetCellValue("Sheet1", "A1", "id"))
	expect(t, format.Options{}, "a.xlsx", save(), "!set sheet")
	expect(t, format.Options{Sheet: "users"}, "a.xlsx", save(), want)
}

func TestXLSXNumberFormats(t *testing.T) {
	for _, c := range []struct {
		code  string
		value float64
		want  string
	}{
		{"#,##0.00 USD", 12.5, `12.5`},
		{"0.00 CHF", 12.5, `12.5`},
		{"0 m", 12, `12`},
		{"yyyy-mm-dd;0", 45356, `"2024-03-05"`},
		{"mm:ss.0", 0.5, `"12:00:00"`},
		{"h:mm", 1.25, `"30:00:00"`},
		{"h:mm", 45356.5, `"2024-03-05T12:00:00"`},
		{`00000\-0000`, 20351234, `"02035-1234"`},
		{`[<=99999]00000;00000\-0000`, 2035, `"02035"`},
		{`[<=99999]00000;00000\-0000`, 20351234, `"02035-1234"`},
		{`000-00-0000`, 1234567890, `"1234-56-7890"`},
		{`"INV-"0000`, 42, `"INV-0042"`},
		{`0#" "##" "##`, 12345, `"01 23 45"`},
		{`[$-409]00000_ ;\-0`, 0, `"00000"`},
		{`00000`, -42, `-42`},
		{`00" kg"`, 5, `5`},
		{`"$"00`, 5, `5`},
		{`#,#00`, 5, `5`},
		{`00.0`, 5, `5`},
		{"[h]:mm", 400, `"9600:00:00"`},
	} {
		book := excelize.NewFile()
		style, err := book.NewStyle(&excelize.Style{CustomNumFmt: &c.code})
		must(t, err)
		must(t, book.SetSheetCol("Sheet1", "A1", &[]any{"id", c.value}))
		must(t, book.SetCellStyle("Sheet1", "A2", "A2", style))
		content, err := book.WriteToBuffer()
		must(t, err)
		must(t, book.Close())
		expect(t, format.Options{}, "a.xlsx", content.String(), "id 2:["+c.want+"]")
	}
}

// workbookOf makes the least workbook, with dates from 1904, round some rows.
func workbookOf(t testing.TB, rows string) string {
	book, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(
		`<?xml version="1.0" encoding="UTF-16"?><workbook><workbookPr date1904="1"/><sheets><sheet name="S" r:id="1"/></sheets></workbook>`)
	must(t, err)
	var b bytes.Buffer
	archive := zip.NewWriter(&b)
	for name, content := range map[string]string{
		"_rels/.rels":                `<Relationships/>`,
		"xl/_rels/workbook.xml.rels": `<Relationships><R Id="1" Type="x/worksheet" Target="/s.xml"/><R Id="2" Type="x/styles" Target="y%2Exml"/><R Id="3" Type="x/sharedStrings" Target="absent.xml"/></Relationships>`,
		"xl/workbook.xml":            book,
		"xl/y.xml":                   `<styleSheet><cellXfs><xf/><xf numFmtId="14"/></cellXfs></styleSheet>`,
		"s.xml":                      `<worksheet><sheetData>` + rows + `</sheetData></worksheet>`,
	} {
		w, err := archive.CreateHeader(&zip.FileHeader{Name: name})
		must(t, err)
		_, err = w.Write([]byte(content))
		must(t, err)
	}
	must(t, archive.Close())
	return b.String()
}

const sheetRows = `<row><c t="inlineStr"><is><r><t>i</t></r><r><t>_x0064_</t></r><rPh><t>no</t></rPh></is></c></row><row><c s="1"><v>1</v></c></row>`

func TestXLSXFromOtherWriters(t *testing.T) {
	for rows, want := range map[string]string{
		sheetRows: `id 2:["1904-01-02"]`,
		sheetRows + `<row><c t="inlineStr"><v>7</v><is><t>7.</t></is></c></row>`:                                             `id 2:["1904-01-02"] 3:["7."]`,
		`<row><c r="a1" t="str"><v>id</v></c><c r="c1"><v>1</v></c></row><row><c><v> 5 </v></c><c r="C2"><v>6</v></c></row>`: `id 1 2:[5 6]`,
		strings.Repeat("<a>", 200):                "!nests too deeply",
		strings.Repeat("x", 2<<20):                "!longer than 1 MiB",
		`<row><c r="ZZZZZZZ1"><v>1</v></c></row>`: "!damaged",
	} {
		expect(t, format.Options{}, "a.xlsx", workbookOf(t, rows), want)
	}
}

func FuzzXLSX(f *testing.F) {
	reader, err := format.New(format.Options{})
	must(f, err)
	f.Add(sheetRows)
	f.Add(`<row r="2"><c r="B2" t="b"><v>1</v></c><c t="s"><v>0</v></c></row><row><c t="str"><f/><v>-1e3</v></c></row>`)
	f.Fuzz(func(t *testing.T, rows string) {
		_ = reader.Read(t.Context(), inMemory("a.xlsx", workbookOf(t, rows)), nil, &checker{t: t})
	})
}
