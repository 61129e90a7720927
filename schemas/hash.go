package schemas

import "github.com/zeebo/xxh3"

// Hash identifies the content of a record.
type Hash [16]byte

// Sum returns the XXH3-128 of canonical JSON, high byte first.
func Sum(canonical []byte) Hash {
	return xxh3.Hash128(canonical).Bytes()
}
