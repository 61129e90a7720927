package config

// Abilities say how a destination takes records. They are all that a load
// knows of its kind.
type Abilities struct {
	// Singles is true if every record travels alone, as itself.
	Singles bool
	// SingleDeletes is true if a delete does, since a batch has no place for it.
	SingleDeletes bool
	// Splits is true if a refused batch is halved until each bad record stands alone.
	Splits bool
	// Acknowledges is true if the receiver may speak of a record after its answer.
	Acknowledges bool
}

// Abilities returns the destination's. Any but a webhook takes batches, and
// refuses one only for a value in it.
func (d *Destination) Abilities() Abilities {
	switch d.Type {
	case WebhookRecord:
		return Abilities{Singles: true, SingleDeletes: true}
	case WebhookBatch:
		return Abilities{SingleDeletes: d.BatchBody != "", Splits: d.SplitOnReject, Acknowledges: true}
	default:
		return Abilities{Splits: true}
	}
}
