// Package mapping turns a dataset's rows into a stream's records: it filters,
// maps and validates them.
package mapping

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/waybill/waybill/internal/transform/expression"
	"github.com/waybill/waybill/internal/transform/names"
	"github.com/waybill/waybill/schemas"
)

// Spec is all that decides what a stream makes of a row.
type Spec struct {
	Mappings map[string]Field `json:"mappings,omitempty"`
	Filter   string           `json:"filter,omitempty"`
	// Schema is the destination's record_schema.
	Schema json.RawMessage `json:"schema,omitempty"`
}

// Field makes one field of the output: a copy of a column, or an expression.
// The config reads it by these tags, and a ledger stores it as JSON.
type Field struct {
	Column string `yaml:"-" json:"column,omitempty"`
	Expr   string `yaml:"expr" required:"true" json:"expr,omitempty" doc:"the expression that gives the field's value"`
}

// Mapper applies a Spec to rows, which are canonical JSON objects. It is for
// one goroutine.
type Mapper struct {
	row    expression.Row
	fields []field  // in the order of their names
	filter *formula // nil keeps every row
	schema *schemas.RecordSchema

	spelling spelling
}

// field is a copy of a column, or else a formula.
type field struct {
	name    string
	opening []byte // what comes before the value: {"name": or ,"name":
	column  string
	slot    int
	formula *formula
}

type formula struct {
	*expression.Program
	*expression.Evaluator
}

// New compiles a Spec.
func New(spec Spec) (_ *Mapper, err error) {
	m := &Mapper{}
	separator := byte('{')
	for _, name := range slices.Sorted(maps.Keys(spec.Mappings)) {
		f := field{name: name, opening: append(schemas.AppendString([]byte{separator}, name), ':')}
		switch mapping := spec.Mappings[name]; {
		case (mapping.Column == "") == (mapping.Expr == ""):
			err = errors.New("give either a column or an expr")
		case mapping.Expr != "":
			f.formula, err = m.compile(mapping.Expr)
		default:
			f.column, f.slot = mapping.Column, m.row.Slot(mapping.Column)
		}
		if err != nil {
			return nil, fmt.Errorf("mapping %q: %w", name, err)
		}
		m.fields, separator = append(m.fields, f), ','
	}
	if spec.Filter != "" {
		if m.filter, err = m.compile(spec.Filter); err != nil {
			return nil, fmt.Errorf("filter: %w", err)
		}
	}
	if len(spec.Schema) > 0 {
		if m.schema, err = schemas.CompileRecordSchema(spec.Schema); err != nil {
			return nil, fmt.Errorf("record_schema: %w", err)
		}
	}
	m.watchSpelling()
	return m, nil
}

func (m *Mapper) compile(source string) (*formula, error) {
	program, err := expression.Compile(source)
	if err != nil {
		return nil, err
	}
	return &formula{program, program.Bind(&m.row)}, nil
}

// Keeps reports whether the row passes the filter.
func (m *Mapper) Keeps(row []byte) (bool, error) {
	if m.filter == nil {
		return true, nil
	}
	if err := m.read(row); err != nil {
		return false, err
	}
	keeps, err := m.filter.Holds()
	if err != nil {
		return false, fmt.Errorf("filter: %w", err)
	}
	return keeps, nil
}

// Map appends the mapped record as canonical JSON, or nothing if it fails.
// Without mappings that is the row itself. A column that the row lacks is null.
func (m *Mapper) Map(dst, row []byte) (_ []byte, err error) {
	if len(m.fields) == 0 {
		return append(dst, row...), nil
	}
	if err := m.read(row); err != nil {
		return dst, err
	}
	out := dst
	for i := range m.fields {
		f := &m.fields[i]
		out = append(out, f.opening...)
		if f.formula == nil {
			out = append(out, m.row.Value(f.slot)...)
		} else if out, err = f.formula.Append(out); err != nil {
			return dst, fmt.Errorf("mapping %q: %w", f.name, err)
		}
	}
	return append(out, '}'), nil
}

// Validate checks a mapped record against the record_schema, if there is one.
func (m *Mapper) Validate(mapped []byte) error {
	if m.schema == nil {
		return nil
	}
	return m.schema.Validate(mapped)
}

// KeyOnly appends the mapped record with every field null but the copies of
// the key columns: a delete that discloses no data.
func (m *Mapper) KeyOnly(dst, row []byte, key []string) []byte {
	var columns []string
	for name := range schemas.Fields(row) {
		columns = append(columns, string(name))
	}
	// Names are resolved first, so that a column ID is not taken for the key id.
	isKey := func(name string) bool {
		i := names.Index(columns, name)
		return i >= 0 && slices.ContainsFunc(key, func(part string) bool { return names.Index(columns, part) == i })
	}
	if len(m.fields) == 0 {
		dst = append(dst, '{')
		start := len(dst)
		for name, value := range schemas.Fields(row) {
			if len(dst) > start {
				dst = append(dst, ',')
			}
			if !isKey(string(name)) {
				value = []byte("null")
			}
			dst = append(append(schemas.AppendString(dst, name), ':'), value...)
		}
		return append(dst, '}')
	}
	m.row.Read(row)
	for _, f := range m.fields {
		value := []byte("null")
		if f.formula == nil && isKey(f.column) {
			value = m.row.Value(f.slot)
		}
		dst = append(append(dst, f.opening...), value...)
	}
	return append(dst, '}')
}
