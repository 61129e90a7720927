// Package json gives Arrow the standard library's JSON under the name of
// github.com/goccy/go-json. The Snowflake and Azure clients import Arrow.
package json

import "encoding/json"

// The names that Arrow uses.
type (
	Decoder            = json.Decoder
	Delim              = json.Delim
	Encoder            = json.Encoder
	Marshaler          = json.Marshaler
	Number             = json.Number
	RawMessage         = json.RawMessage
	UnmarshalTypeError = json.UnmarshalTypeError
	Unmarshaler        = json.Unmarshaler
)

// The functions that Arrow uses.
var (
	Marshal    = json.Marshal
	NewDecoder = json.NewDecoder
	NewEncoder = json.NewEncoder
	Unmarshal  = json.Unmarshal
)
