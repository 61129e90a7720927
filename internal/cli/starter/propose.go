package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/transform/names"
	"github.com/waybill/waybill/schemas"
)

// Bounds on the sample in which a key must be unique.
const (
	sampleRows    = 10_000
	sampleColumns = 200
	// pairedColumns are tried two at a time, if no column is unique alone.
	pairedColumns = 8
)

// cursorNames are the usual names of a last-modified column, best first, as nameFor gives them without underscores.
var cursorNames = []string{"updatedat", "modifiedat", "lastmodified", "lastmodifiedat", "lastupdated", "lastupdatedat", "lastupdate", "changedat", "updatedon", "dateupdated", "datemodified", "updated", "modified"}

func squeezed(column string) string { return strings.ReplaceAll(nameFor(column), "_", "") }

// propose chooses the key, unless it is given, and the cursor.
func (d *draft) propose(ctx context.Context, source extract.Source, key []string) error {
	description, err := source.Describe(ctx, extract.Request{Key: key})
	if err != nil {
		return err
	}
	for _, column := range description.Columns {
		d.Columns = append(d.Columns, column.Name)
	}
	for _, name := range cursorNames {
		at := slices.IndexFunc(description.Columns, func(c schemas.Column) bool { return c.Type == schemas.Timestamp && squeezed(c.Name) == name })
		if at >= 0 && d.Vendor != config.Files { // A file is read whole anyway.
			d.Cursor = d.Columns[at]
			break
		}
	}
	if len(key) == 0 && len(description.Key) > 0 && !d.Vendor.Facts().LooseKeys {
		d.Key, d.KeyReason = description.Key, "the table's primary key"
		return nil
	}

	s := &sample{hashes: map[string][]uint64{}}
	_, err = source.Read(ctx, extract.Request{Key: key}, s)
	if err != nil && !s.full {
		return err
	}
	if d.KeyReason = fmt.Sprintf("unique in all %d rows", s.rows); s.full {
		d.KeyReason = fmt.Sprintf("unique in the first %d rows", s.rows)
	}
	if len(key) > 0 {
		return d.takeKey(s, key)
	}
	candidates := slices.Clone(s.columns)
	slices.SortStableFunc(candidates, func(a, b string) int { return cmp.Compare(d.unlikeKey(a), d.unlikeKey(b)) })
	for _, d.Key = range combinations(description.Key, candidates) {
		if s.isKey(d.Key) && (s.rows > 1 || d.unlikeKey(d.Key[0]) < anyName) {
			return nil
		}
	}
	return usagef("no column or pair of columns is a clear key in the %d rows that were read; choose with --key among %s", s.rows, some(d.Columns))
}

// takeKey keeps the user's key even where it repeats: the newest row may be meant to win.
func (d *draft) takeKey(s *sample, key []string) error {
	d.Key = nil
	for _, name := range key {
		at := names.Index(d.Columns, name)
		if at < 0 {
			return usagef("there is no column %q%s", name, names.Hint(d.Columns, name))
		}
		d.Key = append(d.Key, d.Columns[at])
	}
	if !s.isKey(d.Key) {
		d.KeyReason = "as given, though it is empty or repeated in some rows, which may fail"
	}
	return nil
}

const anyName = 4

// unlikeKey ranks a column by its name alone.
func (d *draft) unlikeKey(column string) int {
	name := squeezed(column)
	endsIn := func(ending string) bool { return strings.HasSuffix(name, ending) }
	switch {
	case name == "id":
		return 0
	case name == strings.TrimSuffix(squeezed(d.Dataset), "s")+"id":
		return 1
	case strings.HasSuffix(nameFor(column), "_id"), strings.HasSuffix(column, "Id"), endsIn("uuid"), endsIn("guid"):
		return 2
	case slices.ContainsFunc([]string{"key", "code", "sku", "number", "email"}, endsIn):
		return 3
	}
	return anyName
}

func combinations(declared, columns []string) (keys [][]string) {
	if len(declared) > 0 {
		keys = append(keys, declared)
	}
	for _, column := range columns {
		keys = append(keys, []string{column})
	}
	for second := range min(len(columns), pairedColumns) {
		for first := range second {
			keys = append(keys, []string{columns[first], columns[second]})
		}
	}
	return keys
}

// sample is a sink that keeps a hash of each cell of the first rows, and 0 for
// one that is empty. It reads one file only, since files may repeat each other's keys.
type sample struct {
	columns []string
	hashes  map[string][]uint64
	rows    int
	part    []schemas.Column
	full    bool
}

var errFull = errors.New("the sample is full")

func (s *sample) Clock(time.Time)                 {}
func (s *sample) Fail(int, [][]byte, error) error { return nil }

func (s *sample) Begin(part extract.Part) error {
	if s.full = s.rows > 0; s.full {
		return errFull
	}
	s.part = part.Columns
	for _, column := range part.Columns {
		s.track(column.Name)
	}
	return nil
}

func (s *sample) Row(_ int, values [][]byte) error {
	for i, value := range values {
		s.add(s.part[i].Name, value)
	}
	return s.endRow()
}

func (s *sample) Object(_ int, object []byte) error {
	for name, value := range schemas.Fields(object) {
		s.track(string(name))
		s.add(string(name), value)
	}
	return s.endRow()
}

func (s *sample) track(column string) {
	if s.hashes[column] == nil && len(s.columns) < sampleColumns {
		s.columns, s.hashes[column] = append(s.columns, column), make([]uint64, sampleRows)
	}
}

func (s *sample) add(column string, value []byte) {
	text := schemas.Text(value)
	if hashes := s.hashes[column]; hashes != nil && len(text) > 0 && len(text) <= extract.MaxKeyBytes && !strings.ContainsRune("n[{", rune(value[0])) {
		hashes[s.rows] = xxh3.Hash(text)
	}
}

func (s *sample) endRow() error {
	s.rows++
	if s.full = s.rows == sampleRows; s.full {
		return errFull
	}
	return nil
}

func (s *sample) isKey(columns []string) bool {
	seen := map[uint64]bool{}
	for row := range s.rows {
		var combined uint64
		for _, column := range columns {
			if s.hashes[column] == nil || s.hashes[column][row] == 0 {
				return false
			}
			combined = combined*0x9e3779b97f4a7c15 + s.hashes[column][row]
		}
		if seen[combined] {
			return false
		}
		seen[combined] = true
	}
	return true
}
