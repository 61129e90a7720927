package files

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

type folder struct {
	tree
	root string
}

// localFile is content that is cheap to read in any order.
type localFile interface {
	io.ReaderAt
	Fd() uintptr
}

func openFolder(root string) (store, error) {
	stat := func(name string) (file, fs.FileMode, error) {
		at := filepath.Join(root, filepath.FromSlash(name))
		info, err := os.Stat(at)
		if err != nil {
			return file{}, 0, err
		}
		written, err := changeTime(at, info)
		version := fmt.Sprint(info.ModTime().UnixNano(), written.UnixNano())
		return file{name: name, size: info.Size(), version: version, written: written}, info.Mode(), err
	}
	return folder{tree{os.DirFS(root), stat}, root}, nil
}

func (f folder) open(_ context.Context, name string) (io.ReadCloser, error) {
	return os.Open(filepath.Join(f.root, filepath.FromSlash(name)))
}

func (folder) Close() error { return nil }
