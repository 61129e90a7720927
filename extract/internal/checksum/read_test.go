package checksum

import (
	"strconv"
	"testing"
)

// readOf reads rows, by their IDs' hashes, as an honest server would give them.
func readOf(t *testing.T, token string, rows []uint64) *Read {
	t.Helper()
	r := New(token, 1)
	id := func(i int) []byte { return strconv.AppendInt(nil, int64(i), 10) }
	choice, err := r.Choose("shape", func(buckets int, yield func(Sum)) error {
		sums := make([]Sum, buckets)
		for i, hash := range rows {
			bucket := r.place(id(i)) % buckets
			sums[bucket] = Sum{bucket, sums[bucket].Rows + 1, sums[bucket].Hashes + hash}
		}
		for _, sum := range sums {
			yield(sum)
		}
		return nil
	})
	for i, hash := range rows {
		if err == nil && (choice.Buckets == 0 || choice.Wanted.Has(r.place(id(i))%choice.Buckets)) {
			r.Next(hash)
			err = r.Add(id(i), false)
		}
	}
	if err != nil || r.End() != nil {
		t.Fatal(err, r.End())
	}
	return r
}

func hashes(count int) []uint64 {
	rows := make([]uint64, count)
	for i := range rows {
		rows[i] = mark(strconv.AppendInt(nil, int64(i), 10))
	}
	return rows
}

func TestARowOfUnknownHashIsAlwaysRead(t *testing.T) {
	rows := hashes(1000)
	token := readOf(t, "", rows).Token()
	rows[7] = Unknown
	for range 3 {
		r := readOf(t, token, rows)
		if token = r.Token(); !r.IsPartial() || r.Differing() != 1 {
			t.Fatalf("%d buckets differ", r.Differing())
		}
	}
}

func TestATokenInAnyOtherFormCostsAFullRead(t *testing.T) {
	rows := hashes(1000)
	token := readOf(t, "", rows).Token()
	if r := readOf(t, token, rows); r.Skipped() != 1000 {
		t.Fatalf("left out %d rows", r.Skipped())
	}
	for _, other := range []string{"of files", token[1:], token[:len(token)-1], token[:len(token)-12], tokenMark + parse(token).shape + " "} {
		if readOf(t, other, rows).IsPartial() {
			t.Errorf("%q was trusted", other)
		}
	}
}

func TestBucketsAreSmallAndBounded(t *testing.T) {
	for rows, want := range map[int64]int{0: 1, 40: 1, 41: 2, 1e6: 1 << 15, 1e7: maxBuckets, 1e12: maxBuckets} {
		if got := bucketsFor(rows); got != want {
			t.Errorf("%d rows: got %d buckets, want %d", rows, got, want)
		}
	}
}
