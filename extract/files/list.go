package files

import (
	"cmp"
	"context"

	"github.com/waybill/waybill/extract/files/internal/format"
)

// Entry is a file that a dataset could read.
type Entry struct {
	// Name is its path below the URL, with slashes.
	Name string
	Size int64
}

// List returns the files that Glob matches, or all without one, in the order
// in which they would be read. Finding none is no error.
func List(ctx context.Context, o Options) ([]Entry, error) {
	o.Glob, o.AllowEmpty = cmp.Or(o.Glob, "**"), true
	var entries []Entry
	err := look(ctx, o, func(_ *source, _ store, files []file) error {
		for _, f := range files {
			entries = append(entries, Entry{f.name, f.size})
		}
		return nil
	})
	return entries, err
}

// Sheets returns the visible sheets of the last file that Glob matches, or none
// if it is not a workbook.
func Sheets(ctx context.Context, o Options) (sheets []string, _ error) {
	o.AllowEmpty = false
	err := look(ctx, o, func(s *source, from store, files []file) error {
		return visit(ctx, from, &files[len(files)-1], false, func(in format.File) (err error) {
			sheets, err = s.reader.Sheets(ctx, in)
			return err
		})
	})
	return sheets, err
}

func look(ctx context.Context, o Options, use func(*source, store, []file) error) error {
	s, err := newSource(o)
	if err != nil {
		return err
	}
	from, err := s.connect(ctx)
	if err != nil {
		return err
	}
	defer from.Close()
	files, err := s.list(ctx, from)
	if err != nil {
		return err
	}
	return use(s, from, files)
}
