package checksum

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"slices"

	"github.com/waybill/waybill/schemas"
)

// ErrDoubt means that the read must be made again, in full.
var ErrDoubt = errors.New("the rows are not those that the checksums promised")

// maxRows bounds a read of some buckets, which remembers 8 bytes of each row.
const maxRows = 4 << 20

// spoiler is added to a bucket's sum so that the server's will not match it.
const spoiler = 0x9e3779b97f4a7c15

// Taker is a sink that may want checksums. The offer comes with the sink, and
// not the source, so that whatever wraps a source passes it on.
type Taker interface {
	// Checksums returns nil if none are wanted.
	Checksums() *Read
}

// Read is the checksums of one read. The source calls Choose, and then Next
// before each row. The extract calls the rest.
type Read struct {
	composite bool
	last      sums
	// next has no buckets until the source has chosen.
	next sums
	// wanted is nil if every row is read.
	wanted Set

	differing               int
	promised, skipped, rows int64
	hash                    uint64
	seen                    []uint64
	text                    []byte
}

// New starts a read from the last one's token, which may be empty.
func New(token string, keyParts int) *Read {
	return &Read{last: parse(token), composite: keyParts > 1}
}

// Sum is a server's account of one bucket.
type Sum struct {
	// Bucket is negative for rows that have none, as with a null key.
	Bucket int
	Rows   int64
	Hashes uint64
}

func (s *Sum) add(more Sum) { s.Rows, s.Hashes = s.Rows+more.Rows, s.Hashes+more.Hashes }

// Server adds up the rows in so many buckets. It may leave out empty ones.
type Server func(buckets int, yield func(Sum)) error

// Choice is what to read: every row if Buckets is 0, or else those in Wanted.
type Choice struct {
	Buckets int
	Wanted  Set
	// Nothing is true if Wanted is empty.
	Nothing bool
}

// Choose compares the server's sums with those kept. The shape describes all
// that turns a hashed row into values, such as the columns' names and types.
func (r *Read) Choose(shape string, server Server) (Choice, error) {
	digest := schemas.Sum([]byte(shape))
	shape = hex.EncodeToString(digest[:])
	if r.last.shape == shape {
		if err := r.compare(server); err != nil {
			return Choice{}, err
		}
	}
	if r.wanted == nil {
		r.next = sums{shape, make([]uint64, maxBuckets)}
		return Choice{}, nil
	}
	r.next, r.seen = r.last, make([]uint64, 0, r.promised)
	for i := range r.next.buckets {
		if r.wanted.Has(i) {
			r.next.buckets[i] = 0
		}
	}
	return Choice{len(r.next.buckets), r.wanted, r.differing == 0}, nil
}

// compare sets wanted, unless it is better or safer to read every row.
func (r *Read) compare(server Server) error {
	kept := r.last.buckets
	// One total is far cheaper for the server and the link, and mostly enough.
	var total Sum
	if err := server(1, total.add); err != nil {
		return err
	}
	if total.Hashes == r.last.folded(1).buckets[0] {
		r.wanted, r.skipped = newSet(len(kept)), total.Rows
		return nil
	}
	if len(kept) == 1 || bucketsFor(total.Rows) > 2*len(kept) {
		return nil // Only a full read can make smaller buckets.
	}

	found, placed := make([]Sum, len(kept)), true
	err := server(len(kept), func(s Sum) {
		if placed = placed && 0 <= s.Bucket && s.Bucket < len(found); placed {
			found[s.Bucket].add(s)
		}
	})
	if err != nil || !placed {
		return err
	}
	wanted, promised, skipped := newSet(len(kept)), int64(0), int64(0)
	for i, s := range found {
		if s.Hashes == kept[i] {
			skipped += s.Rows
			continue
		}
		wanted.add(i)
		r.differing, promised = r.differing+1, promised+s.Rows
	}
	if r.differing <= len(kept)/2 && 0 <= promised && promised <= maxRows {
		r.wanted, r.promised, r.skipped = wanted, promised, skipped
	}
	return nil
}

// Next gives the hash of the row that the sink is about to get.
func (r *Read) Next(hash uint64) { r.hash = hash }

// Add counts that row under its ID, which is empty if it could not be read. A row
// that failed is read, and reported, again.
func (r *Read) Add(id []byte, failed bool) error {
	if r.next.buckets == nil {
		return nil
	}
	if len(id) == 0 {
		r.rows++
		return nil
	}
	bucket := r.bucket(id)
	if r.rows++; r.wanted != nil {
		if !r.wanted.Has(bucket) || r.rows > maxRows {
			return ErrDoubt
		}
		r.seen = append(r.seen, mark(id))
	}
	if r.next.buckets[bucket] += r.hash; failed || r.hash == Unknown {
		r.Spoil(id)
	}
	return nil
}

// Spoil has the next read take an ID's bucket whether or not it has changed.
func (r *Read) Spoil(id []byte) {
	if r.next.buckets != nil {
		r.next.buckets[r.bucket(id)] += spoiler
	}
}

func (r *Read) bucket(id []byte) int { return r.place(id) % len(r.next.buckets) }

func mark(id []byte) uint64 {
	sum := schemas.Sum(id)
	return binary.LittleEndian.Uint64(sum[:])
}

// End is called after the last row. If the table was emptied since its sums
// were taken, the few buckets that were read would pass for a few deletes.
func (r *Read) End() error {
	if r.promised-r.rows > r.promised/100 {
		return ErrDoubt
	}
	slices.Sort(r.seen)
	return nil
}

// IsPartial reports whether the source was asked for less than every row.
func (r *Read) IsPartial() bool { return r.wanted != nil }

// Skipped counts the rows that were left out as unchanged.
func (r *Read) Skipped() int64 { return r.skipped }

// Differing counts the buckets that were found to differ.
func (r *Read) Differing() int { return r.differing }

// Lacks reports, after End of a partial read, whether the source has no row for an ID.
func (r *Read) Lacks(id []byte) bool {
	if !r.wanted.Has(r.bucket(id)) {
		return false
	}
	_, seen := slices.BinarySearch(r.seen, mark(id))
	return !seen
}

// Token is what to keep for the next read, or empty if the source took no part.
func (r *Read) Token() string {
	switch {
	case r.next.buckets == nil:
		return ""
	case r.IsPartial():
		return r.next.token()
	default:
		return r.next.folded(bucketsFor(r.rows)).token()
	}
}
