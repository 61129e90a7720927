package clicklake

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/waybill/waybill/internal/store/lake"
)

// batch holds a stage's rows, by column, until they are inserted.
type batch struct {
	arena                    strings.Builder
	ids, data, hashes, ranks []string
	ordinals                 []uint64
	lines                    []int64
	deleted, failed          []bool
}

func (b *batch) add(row *lake.Row, ordinal uint64) {
	rank := encodeRank(row.Rank)
	b.ids, b.data = append(b.ids, keep(&b.arena, row.ID)), append(b.data, keep(&b.arena, row.Data))
	b.hashes, b.ranks = append(b.hashes, keep(&b.arena, row.Hash[:])), append(b.ranks, keep(&b.arena, rank[:]))
	b.ordinals, b.lines = append(b.ordinals, ordinal), append(b.lines, int64(row.Line))
	b.deleted, b.failed = append(b.deleted, row.Deleted), append(b.failed, row.Failed)
}

// keep makes a string without an allocation of its own. The driver copies a
// string once, and bytes twice. Those cut before the arena grew keep the old array.
func keep(arena *strings.Builder, value []byte) string {
	arena.Write(value)
	return arena.String()[arena.Len()-len(value):]
}

// size is the memory in use, in bytes.
func (b *batch) size() int {
	const perRow = 4*16 + 2*8 + 2
	return b.arena.Len() + perRow*len(b.ids)
}

// another returns an empty batch with room for a little more than this one holds.
func (b *batch) another() *batch {
	rows, text := len(b.ids)+len(b.ids)/16, b.arena.Len()+b.arena.Len()/16
	next := &batch{
		ids: make([]string, 0, rows), data: make([]string, 0, rows), hashes: make([]string, 0, rows), ranks: make([]string, 0, rows),
		ordinals: make([]uint64, 0, rows), lines: make([]int64, 0, rows), deleted: make([]bool, 0, rows), failed: make([]bool, 0, rows),
	}
	next.arena.Grow(text)
	return next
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
