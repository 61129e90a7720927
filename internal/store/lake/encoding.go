package lake

import (
	"encoding/binary"
	"errors"
)

// ErrCorrupt means that stored bytes do not decode.
var ErrCorrupt = errors.New("the stored state is damaged; restore it from a backup")

// entryHead is the size of an entry's fixed fields.
const entryHead = 2 + 2 + 4 + 3*8 + 3*16

// AppendEntry appends the stored form of an entry, which leaves out Filing.
func AppendEntry(dst []byte, e *Entry) []byte {
	var flags byte
	for bit, set := range [...]bool{e.Deleted, e.Reached, e.Resend, e.Unmapped, e.Acked} {
		if set {
			flags |= 1 << bit
		}
	}
	dst = append(dst, e.Output[:]...)
	dst = append(dst, byte(e.State), flags)
	dst = binary.BigEndian.AppendUint16(dst, uint16(e.Status))
	dst = binary.BigEndian.AppendUint32(dst, e.Generation)
	dst = binary.BigEndian.AppendUint64(dst, uint64(e.Version))
	dst = binary.BigEndian.AppendUint64(dst, uint64(e.TriedAt))
	dst = binary.BigEndian.AppendUint64(dst, uint64(e.FailedAt))
	dst = append(dst, e.LoadID[:]...)
	dst = append(dst, e.BatchID[:]...)
	dst = binary.AppendUvarint(dst, uint64(len(e.Code)))
	return append(append(dst, e.Code...), e.Message...)
}

// DecodeEntry reads what AppendEntry wrote.
func DecodeEntry(data []byte, e *Entry) error {
	if len(data) <= entryHead {
		return ErrCorrupt
	}
	codeLength, n := binary.Uvarint(data[entryHead:])
	if n <= 0 || codeLength > uint64(len(data)-entryHead-n) {
		return ErrCorrupt
	}
	flags, text := data[17], data[entryHead+n:]
	*e = Entry{
		Output:     [16]byte(data),
		State:      State(data[16]),
		Deleted:    flags&1 != 0,
		Reached:    flags&2 != 0,
		Resend:     flags&4 != 0,
		Unmapped:   flags&8 != 0,
		Acked:      flags&16 != 0,
		Status:     int(binary.BigEndian.Uint16(data[18:])),
		Generation: binary.BigEndian.Uint32(data[20:]),
		Version:    int64(binary.BigEndian.Uint64(data[24:])),
		TriedAt:    int64(binary.BigEndian.Uint64(data[32:])),
		FailedAt:   int64(binary.BigEndian.Uint64(data[40:])),
		LoadID:     [16]byte(data[48:]),
		BatchID:    [16]byte(data[64:]),
		Code:       string(text[:codeLength]),
		Message:    string(text[codeLength:]),
	}
	return nil
}
