// Package faults holds only tests. They break the stores, the disk, the source
// and the receiver under a real engine, and then require the receiver to equal
// the mapped source. docs/testing.md says how to run them for longer.
package faults
