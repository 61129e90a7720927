package pebblelake

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/waybill/waybill/internal/store/lake"
)

// runBytes is how many bytes of rows are sorted in memory at a time.
const runBytes = 8 << 20

// A staged row is a header of rowHeader bytes, its ID and its data.
const (
	atIDLength   = 0  // uint16
	atDataLength = 2  // uint32
	atFlags      = 6  // deleted, failed
	atHash       = 8  // 16 bytes
	atRank       = 24 // int64, int32, int32
	atLine       = 40 // uint64
	rowHeader    = 48
)

var le = binary.LittleEndian

// sorter turns rows into sorted runs. One buffer fills while the other is
// sorted and written; a dataset that fits in one never touches the disk.
type sorter struct {
	create func() (vfs.File, string, error)

	filling, spilling *buffer
	spilled           background

	file vfs.File
	out  *bufio.Writer
	runs []run
	size int64
}

// run locates sorted rows. Their headers and IDs come first and their data
// after, so that a merge reads the data only of rows that changed.
type run struct{ heads, data, end int64 }

type buffer struct {
	rows  []byte
	index []indexed
}

type indexed struct {
	lead uint64 // settles most comparisons without touching the rows
	at   uint32
}

// lead returns an ID's first eight bytes as a number that sorts like them.
func lead(id []byte) uint64 {
	var first [8]byte
	copy(first[:], id)
	return binary.BigEndian.Uint64(first[:])
}

func newSorter(create func() (vfs.File, string, error)) *sorter {
	return &sorter{create: create, filling: new(buffer), spilling: new(buffer)}
}

func (s *sorter) add(row *lake.Row) error {
	var header [rowHeader]byte
	le.PutUint16(header[atIDLength:], uint16(len(row.ID)))
	le.PutUint32(header[atDataLength:], uint32(len(row.Data)))
	header[atFlags], header[atFlags+1] = flag(row.Deleted), flag(row.Failed)
	copy(header[atHash:], row.Hash[:])
	le.PutUint64(header[atRank:], uint64(row.Rank.Whole))
	le.PutUint32(header[atRank+8:], uint32(row.Rank.Nanos))
	le.PutUint32(header[atRank+12:], uint32(row.Rank.Part))
	le.PutUint64(header[atLine:], uint64(row.Line))

	size := rowHeader + len(row.ID) + len(row.Data)
	if used := len(s.filling.rows); used > 0 && used+size > runBytes {
		if err := s.spill(); err != nil {
			return err
		}
	}
	b := s.filling
	if len(b.rows)+size > cap(b.rows) && len(b.rows) > runBytes/16 {
		b.rows = slices.Grow(b.rows, runBytes-len(b.rows))
	}
	b.index = append(b.index, indexed{lead(row.ID), uint32(len(b.rows))})
	b.rows = append(append(append(b.rows, header[:]...), row.ID...), row.Data...)
	return nil
}

func (s *sorter) spill() (err error) {
	if err := s.spilled.wait(); err != nil {
		return err
	}
	if s.file == nil {
		if s.file, _, err = s.create(); err != nil {
			return err
		}
		s.out = bufio.NewWriterSize(s.file, 256<<10)
	}
	s.filling, s.spilling = s.spilling, s.filling
	full := s.spilling
	s.spilled.start(func() error { return s.write(full) })
	return nil
}

// write sorts a buffer into the next run, and empties it.
func (s *sorter) write(b *buffer) error {
	headOf := func(at uint32) []byte {
		return b.rows[at : at+rowHeader+uint32(le.Uint16(b.rows[at+atIDLength:]))]
	}
	slices.SortFunc(b.index, func(x, y indexed) int {
		if x.lead != y.lead {
			return cmp.Compare(x.lead, y.lead)
		}
		return bytes.Compare(headOf(x.at)[rowHeader:], headOf(y.at)[rowHeader:])
	})
	r := run{heads: s.size, data: s.size, end: s.size + int64(len(b.rows))}
	for _, row := range b.index {
		n, _ := s.out.Write(headOf(row.at)) // Flush reports any failure.
		r.data += int64(n)
	}
	for _, row := range b.index {
		start := row.at + uint32(len(headOf(row.at)))
		_, _ = s.out.Write(b.rows[start : start+le.Uint32(b.rows[row.at+atDataLength:])])
	}
	s.runs, s.size = append(s.runs, r), r.end
	b.rows, b.index = b.rows[:0], b.index[:0]
	return s.out.Flush()
}

// finish sorts the last rows, and returns what the runs can be read from.
func (s *sorter) finish() (io.ReaderAt, error) {
	if err := s.spilled.wait(); err != nil {
		return nil, err
	}
	last := s.filling
	s.filling, s.spilling = nil, nil
	if s.file != nil {
		return s.file, s.write(last)
	}
	memory := bytes.NewBuffer(make([]byte, 0, len(last.rows)))
	s.out = bufio.NewWriter(memory)
	err := s.write(last)
	return bytes.NewReader(memory.Bytes()), err
}

func (s *sorter) close() {
	_ = s.spilled.wait() // The rows are being thrown away.
	if s.file != nil {
		_ = s.file.Close()
	}
}
