package mapping

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/waybill/waybill/internal/transform/names"
	"github.com/waybill/waybill/schemas"
)

// Check fails if a mapping or the filter names a column that the dataset does
// not have. A dataset with no columns yet, such as an empty file, passes.
func (m *Mapper) Check(columns []schemas.Column) error {
	if len(columns) == 0 {
		return nil
	}
	known := namesOf(columns)
	var problems []string
	check := func(place string, used ...string) {
		for _, name := range used {
			if names.Index(known, name) < 0 {
				problems = append(problems, fmt.Sprintf("%s: the dataset has no column %q%s", place, name, names.Hint(known, name)))
			}
		}
	}
	if m.filter != nil {
		check("filter", m.filter.Columns()...)
	}
	for _, f := range m.fields {
		check(fmt.Sprintf("mapping %q", f.name), f.columns...)
	}
	if len(problems) == 0 {
		return nil
	}
	return errors.New(strings.Join(problems, " | "))
}

// Columns returns the fields of a mapped record, given the dataset's columns.
func (m *Mapper) Columns(columns []schemas.Column) []schemas.Column {
	if len(m.fields) == 0 {
		return slices.Clone(columns)
	}
	known := namesOf(columns)
	typeOf := func(name string) schemas.Type {
		if i := names.Index(known, name); i >= 0 {
			return columns[i].Type
		}
		return ""
	}
	output := make([]schemas.Column, len(m.fields))
	for i, f := range m.fields {
		output[i] = schemas.Column{Name: f.name, Type: f.Type}
		switch {
		case f.Type != "":
		case f.formula != nil:
			output[i].Type = f.formula.Type(typeOf)
		case f.Column != "":
			output[i].Type = typeOf(f.Column)
		default:
			output[i].Type = schemas.String
		}
	}
	return output
}

func namesOf(columns []schemas.Column) []string {
	known := make([]string, len(columns))
	for i, column := range columns {
		known[i] = column.Name
	}
	return known
}
