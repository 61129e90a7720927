package extract

import (
	"fmt"
	"slices"

	"github.com/waybill/waybill/internal/transform/names"
)

// selected returns the only columns that the dataset stores, or nil for all.
func (j *Job) selected() []string {
	d := j.Dataset
	if len(d.Select) == 0 {
		return nil
	}
	all := slices.Concat(d.PrimaryKey, d.Select, []string{d.CursorColumn(), d.IsDeletedColumn})
	return slices.DeleteFunc(all, func(name string) bool { return name == "" })
}

// kept tells for each of a part's columns whether it is stored.
func (s *sink) kept(columns []string) []bool {
	selected := s.job.selected()
	kept := slices.Repeat([]bool{selected == nil}, len(columns))
	for _, name := range selected {
		if i := names.Index(columns, name); i >= 0 {
			kept[i] = true
		}
	}
	return kept
}

// requireSelected fails if select names a column that is not among these. Rows
// that name their own fields may all lack one by chance, so for them it only says so.
func (s *sink) requireSelected(columns []string) error {
	for _, name := range s.job.Dataset.Select {
		switch {
		case names.Index(columns, name) >= 0:
		case s.objects:
			s.report.Notices = append(s.report.Notices, fmt.Sprintf("no row has the field %q, which select names%s", name, names.Hint(columns, name)))
		default:
			return s.unknownColumn(columns, name, Part{}, "select")
		}
	}
	return nil
}
