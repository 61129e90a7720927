package config

import "slices"

// The types of event that an alert can subscribe to.
const (
	ExtractSucceeded      = "extract.succeeded"
	ExtractFailed         = "extract.failed"
	ExtractPartial        = "extract.partial"
	LoadSucceeded         = "load.succeeded"
	LoadFailed            = "load.failed"
	LoadPartial           = "load.partial"
	StreamCircuitBroken   = "stream.circuit_broken"
	StreamCircuitReset    = "stream.circuit_reset"
	StreamRecovered       = "stream.recovered"
	DatasetRecovered      = "dataset.recovered"
	DatasetStale          = "dataset.stale"
	DatasetLate           = "dataset.late"
	StreamRecordsRejected = "stream.records_rejected"
	StreamAcksOverdue     = "stream.acks_overdue"
)

var eventTypes = []string{
	ExtractSucceeded, ExtractFailed, ExtractPartial, LoadSucceeded, LoadFailed, LoadPartial,
	StreamCircuitBroken, StreamCircuitReset, StreamRecovered, DatasetRecovered,
	DatasetStale, DatasetLate, StreamRecordsRejected, StreamAcksOverdue,
}

// EventTypes lists the types that an alert can subscribe to.
func EventTypes() []string { return slices.Clone(eventTypes) }
