package schemas

// Type is the kind of value that a column holds. The zero Type is unknown:
// the column may hold any JSON value.
type Type string

// The types that a dataset's columns key can declare.
const (
	String    Type = "string"
	Integer   Type = "integer"
	Number    Type = "number"
	Boolean   Type = "boolean"
	Date      Type = "date"
	Timestamp Type = "timestamp"
	JSON      Type = "json"
)

// Column is a named field of a record. Every column may be null.
type Column struct {
	Name string `json:"name"`
	Type Type   `json:"type,omitempty"`
}
