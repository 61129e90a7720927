// Package zstd gives Pebble the calls that it makes of github.com/DataDog/zstd,
// whose C takes a tenth of the whole build, on top of the Go implementation.
package zstd

import (
	"errors"

	"github.com/klauspost/compress/zstd"
)

// Ctx compresses and decompresses single blocks.
type Ctx struct{}

// NewCtx returns a Ctx.
func NewCtx() Ctx { return Ctx{} }

// CompressBound returns the most that size bytes can take when compressed.
func CompressBound(size int) int { return size + size>>8 + 64 }

// CompressLevel compresses src, into dst's memory if it fits.
func (Ctx) CompressLevel(dst, src []byte, level int) ([]byte, error) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.EncoderLevelFromZstd(level)), zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true))
	if err != nil {
		return nil, err
	}
	return encoder.EncodeAll(src, dst[:0]), nil
}

// DecompressInto decompresses src into dst, and returns how much it wrote.
func (Ctx) DecompressInto(dst, src []byte) (int, error) {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return 0, err
	}
	defer decoder.Close()
	plain, err := decoder.DecodeAll(src, nil)
	if err != nil {
		return 0, err
	}
	if len(plain) > len(dst) {
		return 0, errors.New("zstd: the destination is too small")
	}
	return copy(dst, plain), nil
}
