package sqlsource

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/checksum"
	"github.com/waybill/waybill/internal/transform/names"
)

// Summer is a Session whose server can hash rows.
type Summer[C any] interface {
	// Checksums returns the SQL for rows of these columns, with this key.
	Checksums(columns, key []Column[C]) Checksums[C]
}

// Checksums is a vendor's part in package checksum.
type Checksums[C any] struct {
	// Hash is an integer of 64 bits, never null, that differs whenever a value that
	// is read does. Its sum may wrap round, but not be rounded.
	Hash string
	// Place is the first three bytes, as a number, of the SHA-256 of the key in UTF-8.
	// That is the text of each part's JSON value, with checksum.KeySeparator between.
	Place string
	// Among returns the condition that a number is in a set.
	Among func(number string, set checksum.Set) string
	// Integer is the type of Hash, Place and a count, and Sum that of a sum of hashes.
	Integer, Sum Type[C]
	// Shape tells what else values depend on, beside each column's Kind and Declared.
	Shape string
}

// summed is a read with checksums.
type summed[C any] struct {
	Checksums[C]
	session Session[C]
	sums    *checksum.Read
	from    string
	columns []Column[C]
}

// withChecksums returns nil if the sink wants none, or there can be none.
func withChecksums[C any](s Session[C], sink extract.Sink, from string, columns []Column[C], key []string) *summed[C] {
	summer, can := s.(Summer[C])
	taker, may := sink.(checksum.Taker)
	if !can || !may || taker.Checksums() == nil {
		return nil
	}
	parts := make([]Column[C], len(key))
	for n, name := range key {
		i := names.Index(namesOf(columns), name)
		if i < 0 {
			return nil // The sink will say so.
		}
		parts[n] = columns[i]
	}
	return &summed[C]{summer.Checksums(columns, parts), s, taker.Checksums(), from, columns}
}

func (r *summed[C]) read(ctx context.Context, selected string, alive func(), sink extract.Sink) error {
	shape := fmt.Appendf(nil, "%q %q %q", r.Hash, r.Place, r.Shape)
	for _, c := range r.columns {
		shape = fmt.Appendf(shape, " %q %q %q", c.Name, c.Kind, c.Declared)
	}
	choice, err := r.sums.Choose(string(shape), func(buckets int, yield func(checksum.Sum)) error {
		defer alive()
		return r.add(ctx, buckets, yield)
	})
	if err != nil {
		return fmt.Errorf("taking checksums: %w", err)
	}
	if choice.Nothing {
		_, err := Begin(sink, r.columns)
		return err
	}
	statement := "SELECT " + selected + ", " + r.Hash + " AS waybill_hash FROM " + r.from
	if choice.Buckets > 0 {
		statement += " WHERE " + r.Among(r.bucket(choice.Buckets), choice.Wanted)
	}
	columns := append(slices.Clip(r.columns), Column[C]{Name: "waybill_hash", Type: r.Integer})
	return r.session.Copy(ctx, statement, columns, hashed{sink, r.sums})
}

func (r *summed[C]) bucket(buckets int) string { return fmt.Sprintf("(%s %% %d)", r.Place, buckets) }

// add has the server add up the rows.
func (r *summed[C]) add(ctx context.Context, buckets int, yield func(checksum.Sum)) error {
	statement := "SELECT count(*), sum(" + r.Hash + ") AS waybill_sum"
	columns := []Column[C]{{Name: "count", Type: r.Integer}, {Name: "sum", Type: r.Sum}}
	if buckets == 1 {
		return r.session.Copy(ctx, statement+" FROM "+r.from, columns, totals(yield))
	}
	statement += ", " + r.bucket(buckets) + " AS waybill_bucket FROM " + r.from + " GROUP BY waybill_bucket"
	return r.session.Copy(ctx, statement, append(columns, Column[C]{Name: "bucket", Type: r.Integer}), totals(yield))
}

var errNotWhole = errors.New("the server sent a checksum that is not a whole number")

// wrapped reads an integer of any size, modulo 2⁶⁴.
func wrapped(text []byte) (n uint64, err error) {
	digits, negative := bytes.CutPrefix(text, []byte("-"))
	for _, digit := range digits {
		if digit < '0' || digit > '9' {
			return 0, errNotWhole
		}
		n = n*10 + uint64(digit-'0')
	}
	if len(digits) == 0 {
		return 0, errNotWhole
	}
	if negative {
		return -n, nil
	}
	return n, nil
}

// hashed takes the hash off the end of each row.
type hashed struct {
	extract.Sink
	sums *checksum.Read
}

func (h hashed) Begin(part extract.Part) error {
	part.Columns = part.Columns[:max(len(part.Columns)-1, 0)]
	return h.Sink.Begin(part)
}

func (h hashed) Row(line int, values [][]byte) error {
	last := len(values) - 1
	hash, err := wrapped(values[last])
	if err != nil {
		return err
	}
	h.sums.Next(hash)
	return h.Sink.Row(line, values[:last])
}

func (h hashed) Fail(line int, values [][]byte, cause error) error {
	h.sums.Next(checksum.Unknown)
	return h.Sink.Fail(line, values[:len(values)-1], cause)
}

// totals is the sink for rows of a count, a sum and perhaps a bucket.
type totals func(checksum.Sum)

func (totals) Clock(time.Time)                           {}
func (totals) Begin(extract.Part) error                  { return nil }
func (totals) Object(int, []byte) error                  { return errNotWhole }
func (totals) Fail(_ int, _ [][]byte, cause error) error { return cause }

func (yield totals) Row(_ int, values [][]byte) (err error) {
	numbers := [3]uint64{2: math.MaxUint64} // No bucket is -1, and the sum of no rows is 0.
	for i, value := range values[:min(len(values), len(numbers))] {
		if string(value) == Null {
			continue
		}
		if numbers[i], err = wrapped(value); err != nil {
			return err
		}
	}
	yield(checksum.Sum{Rows: int64(numbers[0] & math.MaxInt64), Hashes: numbers[1], Bucket: int(numbers[2])})
	return nil
}
