package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/waybill/waybill/schemas"
)

// RecordField is a property of a record_schema, as a provider maps to it.
type RecordField struct {
	Name        string       `json:"name"`
	Title       string       `json:"title,omitempty"`
	Description string       `json:"description,omitempty"`
	Type        schemas.Type `json:"type,omitempty" doc:"What a mapping should convert to; absent if the schema takes several"`
	Format      string       `json:"format,omitempty"`
	// Enum has JSON values.
	Enum       []json.RawMessage `json:"enum,omitempty"`
	IsRequired bool              `json:"is_required"`
	IsNullable bool              `json:"is_nullable"`
}

// Fields lists the properties of the record_schema, in the order that it has them.
func (d *Destination) Fields() []RecordField {
	fields := []RecordField{}
	var required []string
	for _, part := range partsOf(d.RecordSchema, d.RecordSchema, 0) {
		required = append(required, part.Required...)
		properties := json.NewDecoder(bytes.NewReader(part.Properties))
		_, _ = properties.Token() // The brace. The schema has compiled, so it is well formed.
		for properties.More() {
			key, _ := properties.Token()
			name, _ := key.(string)
			var property json.RawMessage
			if properties.Decode(&property) != nil {
				break
			}
			at := slices.IndexFunc(fields, func(f RecordField) bool { return f.Name == name })
			if at < 0 {
				at, fields = len(fields), append(fields, RecordField{Name: name, IsNullable: true})
			}
			for _, said := range partsOf(d.RecordSchema, property, 0) {
				fields[at].take(d.RecordSchema, said)
			}
		}
	}
	for _, name := range required {
		if at := slices.IndexFunc(fields, func(f RecordField) bool { return f.Name == name }); at >= 0 {
			fields[at].IsRequired = true
		} else {
			fields = append(fields, RecordField{Name: name, IsRequired: true, IsNullable: true})
		}
	}
	return fields
}

// TakesDeletes reports whether a stream with these settings can tell its
// destination that a record is gone.
func (c *Config) TakesDeletes(s *Settings) bool {
	return s.OnDelete == "send" || s.OnDelete == "" && c.Destinations[s.Destination].tellsDeletes()
}

// schemaPart is as much of a JSON Schema as says what a field is.
type schemaPart struct {
	Ref                        string `json:"$ref"`
	Title, Description, Format string
	Type, Properties           json.RawMessage
	Required                   []string
	Enum, AllOf, AnyOf, OneOf  []json.RawMessage
}

// partsOf returns a schema and those that it takes in by $ref and allOf.
func partsOf(root, schema json.RawMessage, depth int) []schemaPart {
	const deepest = 6
	var part schemaPart
	if depth > deepest || json.Unmarshal(schema, &part) != nil {
		return nil
	}
	parts := []schemaPart{part}
	if pointer, isLocal := strings.CutPrefix(part.Ref, "#/"); isLocal {
		target := root
		for key := range strings.SplitSeq(pointer, "/") {
			var members map[string]json.RawMessage
			_ = json.Unmarshal(target, &members) // Any other target says nothing.
			target = members[key]
		}
		part.AllOf = append(part.AllOf, target)
	}
	for _, inner := range part.AllOf {
		parts = append(parts, partsOf(root, inner, depth+1)...)
	}
	return parts
}

func (p *schemaPart) types() (types []string) {
	var one string
	if json.Unmarshal(p.Type, &one) == nil {
		return []string{one}
	}
	_ = json.Unmarshal(p.Type, &types) // It may be absent.
	return types
}

func (f *RecordField) take(root json.RawMessage, part schemaPart) {
	types := part.types()
	// An optional field is often written as a choice of null and one other.
	for _, choice := range slices.Concat(part.AnyOf, part.OneOf) {
		for _, inner := range partsOf(root, choice, 0) {
			types, part.Format = append(types, inner.types()...), cmp.Or(part.Format, inner.Format)
		}
	}
	f.Title, f.Description, f.Format = cmp.Or(f.Title, part.Title), cmp.Or(f.Description, part.Description), cmp.Or(f.Format, part.Format)
	if part.Enum != nil {
		f.Enum = slices.DeleteFunc(slices.Clone(part.Enum), func(value json.RawMessage) bool { return string(value) == "null" })
		f.IsNullable = f.IsNullable && len(f.Enum) < len(part.Enum)
	}
	f.IsNullable = f.IsNullable && (len(types) == 0 || slices.Contains(types, "null"))
	switch types = slices.Compact(slices.DeleteFunc(types, func(t string) bool { return t == "null" })); {
	case len(types) != 1:
	case types[0] == "object", types[0] == "array":
		f.Type = schemas.JSON
	default:
		f.Type = schemas.Type(types[0])
	}
	if f.Type == schemas.String || f.Type == "" {
		f.Type = cmp.Or(map[string]schemas.Type{"date": schemas.Date, "date-time": schemas.Timestamp}[f.Format], f.Type)
	}
}
