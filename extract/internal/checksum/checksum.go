// Package checksum lets a read leave out the rows that have not changed.
//
// The server hashes each row to 64 bits, and sends the hash with the row. A
// dataset keeps, for each bucket of record IDs, the sum of the hashes of the
// rows that it was given. The next read has the server add up its rows by
// bucket, and asks only for the buckets whose sums differ.
//
// The server's sums are only compared, never kept. So the kept ones describe
// exactly the rows that were committed with them, whatever happened between one
// statement and the next, and no snapshot need span the statements.
//
// The server finds a row's bucket from its key, and this package from its ID.
// Nothing is lost where the two disagree, as over "007" declared an integer:
// both buckets differ and are read. A row that arrives for a bucket which was
// not asked for ends the read with [ErrDoubt].
package checksum

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"math/bits"
	"strings"

	"github.com/waybill/waybill/schemas"
)

const (
	// rowsPerBucket is the most that a bucket holds on average, until there are maxBuckets.
	rowsPerBucket = 40
	// maxBuckets bounds what is kept to 2 MiB.
	maxBuckets = 1 << 18
)

// Unknown is the hash of a row that the server could not hash.
const Unknown = 1

// KeySeparator stands between the texts of a key's parts.
const KeySeparator = "|"

// bucketsFor returns a power of two, so that buckets can be joined in pairs.
func bucketsFor(rows int64) int {
	return 1 << bits.Len64(uint64(min(max(rows-1, 0)/rowsPerBucket, maxBuckets-1)))
}

// place returns the first three bytes of the SHA-256 of a key's text. Its
// remainder by the number of buckets is the bucket.
func (r *Read) place(id []byte) int {
	if r.composite {
		r.text = r.text[:0]
		for part := range schemas.Elements(id) {
			r.text = append(append(r.text, KeySeparator...), schemas.Text(part)...)
		}
		id = r.text[min(len(r.text), len(KeySeparator)):]
	}
	sum := sha256.Sum256(id)
	return int(binary.BigEndian.Uint32(sum[:]) >> 8)
}

// sums is what a dataset keeps.
type sums struct {
	// shape stands for the columns, their types, and how they were hashed.
	shape   string
	buckets []uint64
}

const tokenMark = "sums1 "

func (s sums) token() string {
	packed := make([]byte, 0, 8*len(s.buckets))
	for _, sum := range s.buckets {
		packed = binary.BigEndian.AppendUint64(packed, sum)
	}
	return tokenMark + s.shape + " " + base64.StdEncoding.EncodeToString(packed)
}

// parse returns no sums for a token that is not one of ours.
func parse(token string) sums {
	rest, ours := strings.CutPrefix(token, tokenMark)
	shape, encoded, _ := strings.Cut(rest, " ")
	packed, err := base64.StdEncoding.DecodeString(encoded)
	if !ours || err != nil || len(packed) < 8 || bits.OnesCount(uint(len(packed))) != 1 {
		return sums{}
	}
	s := sums{shape, make([]uint64, len(packed)/8)}
	for i := range s.buckets {
		s.buckets[i] = binary.BigEndian.Uint64(packed[8*i:])
	}
	return s
}

// folded returns the sums in fewer buckets.
func (s sums) folded(buckets int) sums {
	fewer := make([]uint64, min(buckets, len(s.buckets)))
	for i, sum := range s.buckets {
		fewer[i%len(fewer)] += sum
	}
	return sums{s.shape, fewer}
}

// Set has a bit for each bucket: the first is the lowest bit of the first byte.
type Set []byte

func newSet(buckets int) Set { return make(Set, (buckets+7)/8) }

func (s Set) add(bucket int) { s[bucket/8] |= 1 << (bucket % 8) }

// Has reports whether a bucket is in the set.
func (s Set) Has(bucket int) bool { return s[bucket/8]>>(bucket%8)&1 == 1 }
