package format

import (
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go"

	"github.com/waybill/waybill/schemas"
)

var errRowTooLong = fmt.Errorf("is longer than %d MiB; leave its largest columns out of the file", maxRowBytes>>20)

// assembler puts rows together from their columns' values and levels.
type assembler struct {
	root    *node
	cursors []cursor
	// The last row, and why one of its values is nil.
	values  [][]byte
	failure error

	out, scratch []byte
	err          error
}

func (a *assembler) open(group parquet.RowGroup) error {
	a.close()
	chunks := group.ColumnChunks()
	if len(chunks) != a.root.end {
		return damaged(errors.New("its columns do not fit its schema"))
	}
	a.cursors = make([]cursor, len(chunks))
	for i, chunk := range chunks {
		a.cursors[i].pages = chunk.Pages()
	}
	return nil
}

func (a *assembler) close() {
	for i := range a.cursors {
		if c := &a.cursors[i]; c.pages != nil {
			parquet.Release(c.page)
			c.pages.Close()
		}
	}
	a.cursors = nil
}

// finish fails if the row group has more rows than it declared.
func (a *assembler) finish() error {
	for i := range a.cursors {
		if c := &a.cursors[i]; c.peek() != nil {
			return damaged(errors.New("a column has more values than rows"))
		} else if !errors.Is(c.err, io.EOF) {
			return damaged(c.err)
		}
	}
	return nil
}

func (a *assembler) row() error {
	a.out, a.failure = a.out[:0], nil
	for i, column := range a.root.children {
		start, earlier := len(a.out), a.failure
		a.failure = nil
		a.field(column)
		if a.err != nil {
			return a.err
		}
		if a.failure == nil && column.children != nil {
			// Members are written in the file's order, and must be sorted.
			a.scratch, a.failure = schemas.AppendJSON(a.scratch[:0], a.out[start:])
			a.out = append(a.out[:start], a.scratch...)
		}
		if a.values[i] = a.out[start:len(a.out):len(a.out)]; a.failure != nil {
			a.values[i], earlier = nil, fmt.Errorf("column %q: %w", column.name, a.failure)
		}
		a.failure = earlier
	}
	return nil
}

// next returns the leaf's next value, or nil after an error.
func (a *assembler) next(leaf int) *parquet.Value {
	if len(a.out) > maxRowBytes {
		a.err = errRowTooLong
	}
	if a.err != nil {
		return nil
	}
	v := a.cursors[leaf].peek()
	if v == nil {
		a.err = damaged(a.cursors[leaf].err)
	}
	return v
}

// absent reports whether n is null or repeated zero times, and passes it if so.
func (a *assembler) absent(n *node) bool {
	if v := a.next(n.first); v != nil && v.DefinitionLevel() >= n.definition {
		return false
	}
	for leaf := n.first; leaf < n.end && a.next(leaf) != nil; leaf++ {
		a.cursors[leaf].values = a.cursors[leaf].values[1:]
	}
	return true
}

// each writes the repetitions of n between two brackets.
func (a *assembler) each(n *node, brackets string, write func(*assembler, *node)) {
	a.out = append(a.out, brackets[0])
	for more := !a.absent(n); more; {
		write(a, n)
		v := a.cursors[n.first].peek()
		if more = a.err == nil && v != nil && v.RepetitionLevel() >= n.repetition; more {
			a.out = append(a.out, ',')
		}
	}
	a.out = append(a.out, brackets[1])
}

func (a *assembler) field(n *node) {
	switch {
	case n.repeated:
		a.each(n, "[]", (*assembler).content)
	case a.absent(n):
		a.out = append(a.out, null...)
	default:
		a.content(n)
	}
}

// content writes one occurrence of a node that is known to be there.
func (a *assembler) content(n *node) {
	switch n.shape {
	case leafShape:
		if v := a.next(n.first); v != nil {
			var err error
			if a.out, err = n.write(a.out, *v); err != nil {
				a.failure = err
			}
			a.cursors[n.first].values = a.cursors[n.first].values[1:]
		}
	case wrapperShape:
		a.field(n.children[0])
	case mapShape:
		a.each(n.children[0], "{}", (*assembler).entry)
	case structShape:
		a.out = append(a.out, '{')
		for _, child := range n.children {
			a.out = append(schemas.AppendString(a.out, child.name), ':')
			a.field(child)
			a.out = append(a.out, ',')
		}
		a.out[len(a.out)-1] = '}'
	}
}

// entry writes a map's key, as text whatever its type, and its value.
func (a *assembler) entry(n *node) {
	start := len(a.out)
	if a.field(n.children[0]); len(a.out) > start && a.out[start] != '"' {
		a.scratch = append(a.scratch[:0], a.out[start:]...)
		a.out = schemas.AppendString(a.out[:start], a.scratch)
	}
	a.out = append(a.out, ':')
	a.field(n.children[1])
}
