// Package format turns the bytes of one file into rows.
package format

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"

	"github.com/waybill/waybill/extract"
)

const (
	maxColumns = 16384 // as in Excel
	// maxRowBytes is the longest row that can be passed over. One between
	// this and extract.MaxRecordBytes fails alone.
	maxRowBytes = 2 * extract.MaxRecordBytes
	// maxSkippedRows is several whole sheets of empty rows.
	maxSkippedRows = 5_000_000
)

var (
	errEmpty          = errors.New("is empty; remove it, or set allow_empty: true if it stands for no rows")
	errTooManyColumns = fmt.Errorf("has more than %d columns; check separator and format", maxColumns)
)

type kind int

const (
	csvKind kind = iota + 1
	tsvKind
	jsonlKind
	jsonKind
	parquetKind
	xlsxKind
)

// kinds has the values of the format key, which are also the extensions.
var kinds = map[string]kind{
	"csv": csvKind, "txt": csvKind, "psv": csvKind, "tsv": tsvKind, "tab": tsvKind,
	"jsonl": jsonlKind, "ndjson": jsonlKind, "json": jsonKind,
	"parquet": parquetKind, "pq": parquetKind, "xlsx": xlsxKind, "xlsm": xlsxKind,
}

// Options are the dataset's keys of the same names.
type Options struct {
	Format, Separator, Sheet, Encoding string
	AllowEmpty                         bool
}

// Reader reads files as the options say. It is safe for concurrent use.
type Reader struct {
	kind       kind // zero goes by the file's name
	separator  byte // zero is found from the header
	sheet      string
	encoding   encoding.Encoding // nil is UTF-8
	allowEmpty bool
}

// File is the content to read.
type File struct {
	Name    string
	Content io.Reader
	// At, if not nil, has the same Size bytes, and spares a temporary copy.
	At   io.ReaderAt
	Size int64
}

// New checks the options.
func New(o Options) (*Reader, error) {
	r := &Reader{kind: kinds[strings.ToLower(o.Format)], sheet: o.Sheet, allowEmpty: o.AllowEmpty}
	if o.Format != "" && r.kind == 0 {
		return nil, fmt.Errorf("format is %q; write csv, tsv, jsonl, json, parquet or xlsx", o.Format)
	}
	switch {
	case o.Separator == "":
	case o.Separator == `\t`, strings.EqualFold(o.Separator, "tab"):
		r.separator = '\t'
	case len(o.Separator) == 1 && isSeparator(o.Separator[0]):
		r.separator = o.Separator[0]
	default:
		return nil, fmt.Errorf(`separator is %q; write one ASCII character such as ";", or tab`, o.Separator)
	}
	if o.Encoding != "" {
		e, err := htmlindex.Get(strings.Replace(strings.ToLower(o.Encoding), "latin-", "latin", 1))
		if err != nil || e == encoding.Replacement {
			return nil, fmt.Errorf("encoding %q is unknown; write one such as utf-8, windows-1252, utf-16le or shift_jis", o.Encoding)
		}
		if e != unicode.UTF8 {
			r.encoding = e
		}
	}
	return r, nil
}

// Read gives the sink every row of a file. The key's columns tell the header
// from what is above it. Errors do not name the file.
func (r *Reader) Read(ctx context.Context, f File, key []string, sink extract.Sink) error {
	err := r.read(ctx, f, key, sink)
	if r.allowEmpty && errors.Is(err, errEmpty) {
		return nil
	}
	return err
}

func (r *Reader) read(ctx context.Context, f File, key []string, sink extract.Sink) error {
	k := r.kind
	if k == 0 {
		name := strings.ToLower(f.Name)
		for _, compressed := range []string{".gz", ".gzip", ".zst", ".zstd"} {
			name = strings.TrimSuffix(name, compressed)
		}
		if k = kinds[strings.TrimPrefix(path.Ext(name), ".")]; k == 0 {
			return errors.New("its name does not tell its format; set format to csv, jsonl, json, parquet or xlsx, or narrow the glob")
		}
	}
	f, release, err := decompress(f)
	if err != nil {
		return err
	}
	defer release()
	if k == parquetKind || k == xlsxKind {
		f, remove, err := seekable(f)
		if err != nil {
			return err
		}
		defer remove()
		if k == parquetKind {
			return readParquet(ctx, f, sink)
		}
		return readXLSX(ctx, f, r.sheet, key, sink)
	}
	text, err := newText(f.Content, r.encoding)
	if err != nil {
		return err
	}
	switch {
	case k == jsonKind, k == jsonlKind:
		return readJSON(f.Name, text, k == jsonlKind, key, sink)
	case r.separator != 0:
		return readCSV(f.Name, text, []byte{r.separator}, key, sink)
	case k == tsvKind:
		return readCSV(f.Name, text, []byte("\t,;|"), key, sink)
	default:
		return readCSV(f.Name, text, []byte(",;\t|"), key, sink)
	}
}
