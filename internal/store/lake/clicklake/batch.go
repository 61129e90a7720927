package clicklake

import (
	"encoding/binary"
	"slices"

	"github.com/waybill/waybill/internal/store/lake"
)

// batch holds a stage's rows, by column, until they are inserted.
type batch struct {
	// arena backs the byte slices. Those cut before it grew keep the old array.
	arena                    []byte
	ids, data, hashes, ranks [][]byte
	ordinals                 []uint64
	lines                    []int64
	deleted, failed          []bool
}

func (b *batch) add(row *lake.Row, ordinal uint64) {
	rank := encodeRank(row.Rank)
	b.ids, b.data = append(b.ids, b.keep(row.ID)), append(b.data, b.keep(row.Data))
	b.hashes, b.ranks = append(b.hashes, b.keep(row.Hash[:])), append(b.ranks, b.keep(rank[:]))
	b.ordinals, b.lines = append(b.ordinals, ordinal), append(b.lines, int64(row.Line))
	b.deleted, b.failed = append(b.deleted, row.Deleted), append(b.failed, row.Failed)
}

func (b *batch) keep(value []byte) []byte {
	b.arena = append(b.arena, value...)
	return b.arena[len(b.arena)-len(value):]
}

// size is the memory in use, in bytes.
func (b *batch) size() int {
	const perRow = 4*24 + 2*8 + 2
	return len(b.arena) + perRow*len(b.ids)
}

func (b *batch) reset() {
	*b = batch{b.arena[:0], b.ids[:0], b.data[:0], b.hashes[:0], b.ranks[:0], b.ordinals[:0], b.lines[:0], b.deleted[:0], b.failed[:0]}
}

// columns leaves out step, whose first value and so default is 'row'.
func (b *batch) columns(pin uint64) []column {
	return []column{
		{"pin", "UInt64", slices.Repeat([]uint64{pin}, len(b.ids))},
		{"id", "String", b.ids},
		{"ordinal", "UInt64", b.ordinals},
		{"hash", "FixedString(16)", b.hashes},
		{"deleted", "Bool", b.deleted},
		{"failed", "Bool", b.failed},
		{"rank", "FixedString(16)", b.ranks},
		{"line", "Int64", b.lines},
		{"data", "String", b.data},
	}
}

// encodeRank makes a little-endian UInt128 that orders as the rank does.
func encodeRank(rank lake.Rank) (encoded [16]byte) {
	binary.LittleEndian.PutUint32(encoded[0:], uint32(rank.Part)^1<<31)
	binary.LittleEndian.PutUint32(encoded[4:], uint32(rank.Nanos)^1<<31)
	binary.LittleEndian.PutUint64(encoded[8:], uint64(rank.Whole)^1<<63)
	return encoded
}

func decodeRank(encoded [16]byte) lake.Rank {
	return lake.Rank{
		Part:  int32(binary.LittleEndian.Uint32(encoded[0:]) ^ 1<<31),
		Nanos: int32(binary.LittleEndian.Uint32(encoded[4:]) ^ 1<<31),
		Whole: int64(binary.LittleEndian.Uint64(encoded[8:]) ^ 1<<63),
	}
}
