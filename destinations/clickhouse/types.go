package clickhouse

import (
	"github.com/waybill/waybill/destinations/internal/warehouse"
	"github.com/waybill/waybill/schemas"
)

// ownTypes lists what Waybill's own columns may be. A new table gets the first.
var ownTypes = map[string][]string{
	warehouse.ProviderID: {"String", "LowCardinality(String)"},
	warehouse.ID:         {"String", "LowCardinality(String)"},
	warehouse.Version:    {"Int64", "UInt64"},
	warehouse.IsDeleted:  {"UInt8", "Bool"},
}

// The types to try for a new column, best first.
var (
	modernTypes = map[schemas.Type][]string{
		schemas.Integer:   {"Int64", "Int256"},
		schemas.Number:    {"Decimal(76, 38)", "Float64"},
		schemas.Boolean:   {"Bool"},
		schemas.Date:      {"Date32"},
		schemas.Timestamp: {"DateTime64(9, 'UTC')"},
	}
	// An old server's Date starts in 1970 and its DateTime has no fraction.
	oldTypes = map[schemas.Type][]string{
		schemas.Integer: {"Int64", "Decimal(38, 0)"},
		schemas.Number:  {"Decimal(38, 18)", "Float64"},
		schemas.Boolean: {"UInt8"},
	}
)

// typeFor chooses the first type that holds all of a field's values. String
// holds anything.
func typeFor(field warehouse.Field, modern bool) string {
	if own, ok := ownTypes[field.Name]; ok {
		return own[0]
	}
	types := oldTypes
	if modern {
		types = modernTypes
	}
	for _, name := range types[field.Kind()] {
		if codec, _ := codecFor(name); warehouse.Fits(field, codec.read) {
			return "Nullable(" + name + ")"
		}
	}
	return "Nullable(String)"
}
