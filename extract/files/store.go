package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/zeebo/xxh3"

	"github.com/waybill/waybill/internal/transform/setting"
)

const maxFiles = 500_000

var errTooManyFiles = fmt.Errorf("more than %d files match; narrow the glob", maxFiles)

// store is a connection to where the files are. Names are relative to the
// source's URL, with slashes.
type store interface {
	// list returns the files that match, in any order, or fails if it cannot
	// be sure that it saw them all. It calls step as it gets on.
	list(ctx context.Context, glob string, step func()) ([]file, error)
	open(ctx context.Context, name string) (io.ReadCloser, error)
	// verify fails if what was read of a file may be a mix of two versions.
	verify(f file) error
	io.Closer
}

type file struct {
	name string
	size int64
	// version changes when the content does, once the file has settled.
	version string
	// written is the time of the last change, or zero if version never needs
	// to settle.
	written time.Time
	content xxh3.Uint128
}

func (s *source) list(ctx context.Context, from store) ([]file, error) {
	files, err := from.list(ctx, s.glob, func() {})
	if err != nil {
		return nil, fmt.Errorf("list the files of %q: %w", s.glob, err)
	}
	if len(files) == 0 && !s.options.AllowEmpty {
		return nil, setting.Errorf("glob", "no file matches %q; check the glob and the source's url, or set allow_empty: true", s.glob)
	}
	slices.SortFunc(files, func(a, b file) int { return strings.Compare(a.name, b.name) })
	files = slices.CompactFunc(files, func(a, b file) bool { return a.name == b.name })
	if s.options.Latest && len(files) > 0 {
		files = files[len(files)-1:]
	}
	return files, nil
}

func cleanGlob(glob string) (string, error) {
	clean := path.Clean(glob)
	switch {
	case clean == ".":
		return "", errors.New("glob is missing; write one such as exports/*.csv")
	case path.IsAbs(clean), slices.Contains(strings.Split(clean, "/"), ".."):
		return "", fmt.Errorf("glob %q leaves the source's folder; put the folder in the source's url, and the rest here", glob)
	case !doublestar.ValidatePattern(clean):
		return "", fmt.Errorf(`glob %q has an unclosed bracket or brace; write \[ or \{ for the character itself`, glob)
	}
	return clean, nil
}
