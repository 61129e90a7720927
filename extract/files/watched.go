package files

import (
	"context"
	"io"
)

// watched is a store that gives a sign of life for each step of its work, since
// listing, hashing and copying give the extract no rows.
type watched struct {
	store
	alive func()
}

func (w watched) list(ctx context.Context, glob string, _ func()) ([]file, error) {
	return w.store.list(ctx, glob, w.alive)
}

func (w watched) open(ctx context.Context, name string) (io.ReadCloser, error) {
	content, err := w.store.open(ctx, name)
	if err != nil {
		return nil, err
	}
	if local, ok := content.(localFile); ok {
		return watchedLocal{watchedFile{content, w.alive}, local}, nil
	}
	return watchedFile{content, w.alive}, nil
}

type watchedFile struct {
	io.ReadCloser
	alive func()
}

func (w watchedFile) Read(p []byte) (int, error) {
	w.alive()
	return w.ReadCloser.Read(p)
}

type watchedLocal struct {
	watchedFile
	localFile
}

func (w watchedLocal) ReadAt(p []byte, offset int64) (int, error) {
	w.alive()
	return w.localFile.ReadAt(p, offset)
}
