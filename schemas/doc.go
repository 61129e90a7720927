// Package schemas defines what a record is: its canonical JSON, the hash of
// that JSON, and the types that a column can have.
//
// Canonical JSON has no white space, sorts object keys by their UTF-8 bytes,
// escapes only what JSON requires, and keeps numbers as they were written.
// Stored hashes depend on it, so it never changes.
package schemas
