package mapping

// Uses returns the columns that the mappings and the filter name.
func (m *Mapper) Uses() (columns []string) {
	if m.filter != nil {
		columns = append(columns, m.filter.Columns()...)
	}
	for _, f := range m.fields {
		columns = append(columns, f.columns...)
	}
	return columns
}
