package mapping

// Uses returns the columns that the mappings and the filter name.
func (m *Mapper) Uses() (columns []string) {
	if m.filter != nil {
		columns = append(columns, m.filter.Columns()...)
	}
	for _, f := range m.fields {
		if f.formula != nil {
			columns = append(columns, f.formula.Columns()...)
		} else {
			columns = append(columns, f.column)
		}
	}
	return columns
}
