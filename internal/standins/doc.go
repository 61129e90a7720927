// Package standins holds two small modules that go.mod puts in the place of
// dependencies which are slow to compile and which Waybill never calls.
//
// Pebble and Arrow each offer the same exchange under a build tag
// (pebblegozstd, arrow_json_stdlib), but a module cannot set tags for a plain
// `go run`. Programs that import Waybill get the original dependencies.
package standins
