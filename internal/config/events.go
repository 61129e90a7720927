package config

// The types of event that an alert can subscribe to.
const (
	ExtractSucceeded    = "extract.succeeded"
	ExtractFailed       = "extract.failed"
	ExtractPartial      = "extract.partial"
	LoadSucceeded       = "load.succeeded"
	LoadFailed          = "load.failed"
	LoadPartial         = "load.partial"
	StreamCircuitBroken = "stream.circuit_broken"
	StreamCircuitReset  = "stream.circuit_reset"
	StreamRecovered     = "stream.recovered"
	DatasetRecovered    = "dataset.recovered"
)

var eventTypes = []string{
	ExtractSucceeded, ExtractFailed, ExtractPartial, LoadSucceeded, LoadFailed, LoadPartial,
	StreamCircuitBroken, StreamCircuitReset, StreamRecovered, DatasetRecovered,
}
