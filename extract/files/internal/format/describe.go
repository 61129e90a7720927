package format

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/schemas"
)

var errDescribed = errors.New("enough was read")

// Describe returns a file's columns: for JSON, the fields of its first rows.
// If the key is empty or not found, the header is a best guess.
func (r *Reader) Describe(ctx context.Context, f File, key []string) (extract.Description, error) {
	d := describer{places: map[string]int{}}
	if err := r.Read(ctx, f, key, &d); err != nil && !errors.Is(err, errDescribed) {
		return extract.Description{}, err
	}
	if len(d.columns) == 0 {
		return extract.Description{}, d.failure
	}
	return extract.Description{Columns: d.columns, Hint: d.hint}, nil
}

type describer struct {
	columns []schemas.Column
	places  map[string]int
	rows    int
	failure error
	hint    error
}

func (*describer) Clock(time.Time) {}

func (*describer) Row(int, [][]byte) error { return errDescribed }

func (d *describer) Begin(part extract.Part) error {
	if d.columns, d.hint = part.Columns, part.Hint; len(d.columns) > 0 {
		return errDescribed
	}
	return nil
}

func (d *describer) Fail(_ int, _ [][]byte, cause error) error {
	d.failure = cause
	return d.count()
}

func (d *describer) Object(_ int, object []byte) error {
	for name, value := range schemas.Fields(object) {
		i, seen := d.places[string(name)]
		if !seen {
			i, d.places[string(name)] = len(d.columns), len(d.columns)
			d.columns = append(d.columns, schemas.Column{Name: string(name)})
		}
		switch had, t := d.columns[i].Type, typeOf(value); {
		case t == "", t == had, t == schemas.Integer && had == schemas.Number:
		case had == "", t == schemas.Number && had == schemas.Integer:
			d.columns[i].Type = t
		default:
			d.columns[i].Type = schemas.JSON
		}
	}
	return d.count()
}

func (d *describer) count() error {
	if d.rows++; d.rows == sampleRows {
		return errDescribed
	}
	return nil
}

func typeOf(value []byte) schemas.Type {
	switch value[0] {
	case 'n':
		return ""
	case '"':
		return schemas.String
	case 't', 'f':
		return schemas.Boolean
	case '{', '[':
		return schemas.JSON
	}
	if bytes.ContainsAny(value, ".eE") {
		return schemas.Number
	}
	return schemas.Integer
}
