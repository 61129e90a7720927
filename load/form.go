package load

import (
	"encoding/json"
	"slices"

	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/transform/mapping"
	"github.com/waybill/waybill/internal/transform/names"
	"github.com/waybill/waybill/schemas"
)

// form is how one dataset's rows become the stream's records.
type form struct {
	mapper  *mapping.Mapper
	reading lake.Reading
}

// formOf returns that of the dataset which a candidate's data is from.
func (r *rules) formOf(c *lake.Candidate) *form {
	if c.Former > 0 {
		return &r.formerForms[c.Former-1]
	}
	return &r.form
}

// formAsSent maps a dataset as a stored shape did. The present mappings may name
// columns that it lacks, and a delete with null for its key would hit nothing.
func (r *rules) formAsSent(stored string, reading lake.Reading) form {
	var last shape
	if json.Unmarshal([]byte(stored), &last) == nil {
		if mapper, err := mapping.New(last.Spec); err == nil && mapper.Check(reading.Columns) == nil {
			return form{mapper, reading}
		}
	}
	return form{r.mapper, reading}
}

// keeps is false too of a row that the filter cannot judge.
func (f *form) keeps(row []byte) bool {
	keep, _ := f.mapper.Keeps(row)
	return keep
}

// keyOnly returns the mapped record with nothing in it but its key.
func (f *form) keyOnly(c *lake.Candidate) []byte {
	row := c.Data
	if c.Erased {
		row = f.keyRow(c.ID)
	}
	return f.mapper.KeyOnly(nil, row, f.reading.Key)
}

// keyRow makes again as much of a row as its ID tells.
func (f *form) keyRow(id []byte) []byte {
	key, values := slices.Clone(f.reading.Key), map[string]json.RawMessage{}
	var columns []string
	for _, column := range f.reading.Columns {
		columns, values[column.Name] = append(columns, column.Name), json.RawMessage("null")
	}
	var parts []json.RawMessage
	if len(key) == 1 {
		parts = []json.RawMessage{schemas.AppendString(nil, string(id))}
		if i := names.Index(columns, key[0]); i >= 0 && isBare(f.reading.Columns[i].Type) && json.Valid(id) {
			parts[0] = id
		}
	} else if json.Unmarshal(id, &parts) != nil || len(parts) != len(key) {
		key = nil // The ID is of a key that the dataset had before.
	}
	for n, name := range key {
		if i := names.Index(columns, name); i >= 0 {
			name = columns[i]
		}
		values[name] = parts[n]
	}
	loose, _ := json.Marshal(values) // Every value is valid JSON.
	row, _ := schemas.AppendJSON(nil, loose)
	return row
}

// isBare reports whether JSON writes a type's values without quotes.
func isBare(t schemas.Type) bool {
	return t == schemas.Integer || t == schemas.Number || t == schemas.Boolean
}
