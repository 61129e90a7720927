package format

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/schemas"
)

// readParquet gives each row its number as its line.
func readParquet(ctx context.Context, f File, sink extract.Sink) error {
	var file *parquet.File
	var root *node
	err := guard(func() (err error) {
		if err := checkFooter(f); err != nil {
			return err
		}
		if file, err = parquet.OpenFile(f.At, f.Size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true), codecs); err != nil {
			return fmt.Errorf("is not Parquet, or %w", damaged(err))
		}
		root, err = newSchema(file.Metadata().Schema)
		return err
	})
	if err != nil {
		return err
	}
	columns := make([]schemas.Column, len(root.children))
	for i, child := range root.children {
		columns[i] = schemas.Column{Name: child.name, Type: child.columnType()}
	}
	if err := sink.Begin(extract.Part{File: f.Name, Columns: columns}); err != nil {
		return err
	}
	a := &assembler{root: root, values: make([][]byte, len(columns))}
	defer a.close()
	line := 0
	for i, group := range file.RowGroups() {
		if group.NumRows() == 0 {
			continue
		}
		err := guard(func() error {
			if err := checkPages(ctx, f, file.Metadata().RowGroups[i]); err != nil {
				return err
			}
			return a.open(group)
		})
		if err != nil {
			return err
		}
		for range group.NumRows() {
			if line++; line%1024 == 1 && ctx.Err() != nil {
				return ctx.Err()
			}
			if err := guard(a.row); err != nil {
				return fmt.Errorf("row %d: %w", line, err)
			}
			if a.failure != nil {
				err = sink.Fail(line, a.values, a.failure)
			} else {
				err = sink.Row(line, a.values)
			}
			if err != nil {
				return err
			}
		}
		if err := guard(a.finish); err != nil {
			return err
		}
	}
	return nil
}

// emptyPages lets a codec read a page of only nulls, for which some writers store
// no bytes at all where the codec expects its own header.
type emptyPages struct{ compress.Codec }

func (c emptyPages) Decode(dst, src []byte) ([]byte, error) {
	if len(src) == 0 {
		return dst[:0], nil
	}
	return c.Codec.Decode(dst, src)
}

var codecs = parquet.FileCompressionCodecs(
	emptyPages{&parquet.Snappy}, emptyPages{&parquet.Gzip}, emptyPages{&parquet.Brotli}, emptyPages{&parquet.Zstd}, emptyPages{&parquet.Lz4Raw})

// guard turns the library's panics on damaged files into errors.
func guard(do func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = damaged(fmt.Errorf("%v", p))
		}
	}()
	return do()
}

// cursor walks the values of one leaf column in one row group.
type cursor struct {
	pages  parquet.Pages
	page   parquet.Page
	reader parquet.ValueReader
	buffer [64]parquet.Value
	values []parquet.Value
	err    error
}

// peek returns the next value, valid until the next call, or nil with err set.
func (c *cursor) peek() *parquet.Value {
	for len(c.values) == 0 {
		if c.err != nil {
			return nil
		}
		if c.reader == nil {
			parquet.Release(c.page)
			if c.page, c.err = c.pages.ReadPage(); c.err != nil {
				c.page = nil
				return nil
			}
			c.reader = c.page.Values()
		}
		n, err := c.reader.ReadValues(c.buffer[:])
		c.values = c.buffer[:n]
		if errors.Is(err, io.EOF) {
			c.reader = nil
		} else if c.err = err; n == 0 && err == nil {
			c.err = io.ErrNoProgress
		}
	}
	return &c.values[0]
}
