// Package destinations defines what a load needs from the place it delivers to.
//
// A destination sends a batch and classifies the answer. What that outcome
// means for the ledger and the breakers is decided by package load.
package destinations

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/waybill/waybill/schemas"
)

// Destination delivers records. One value serves every stream into the
// destination, so its methods are called concurrently. It connects on demand.
type Destination interface {
	// Send delivers one batch, and keeps none of it after returning. The same
	// records may be sent again, and an older version after a newer one.
	// When ctx ends, Send returns at once with an answer that is not Accepted.
	Send(ctx context.Context, batch *Batch) Answer

	// Close releases idle connections. Send may be called again afterwards.
	Close() error
}

// Shaper is a Destination that sends something other than a record's Data.
type Shaper interface {
	// Shape appends what Send would make of the record, leaving out whatever
	// differs between loads. A record is sent again when this changes.
	Shape(dst []byte, origin Origin, record Record) ([]byte, error)
}

// Previewer is a Destination that can show a request without sending it.
type Previewer interface {
	// Preview fails for a batch that Send would find Unsendable.
	Preview(batch *Batch) (Preview, error)
}

// Preview is a request as it would be sent. It may hold secrets.
type Preview struct {
	Method  string            `json:"method"`
	URL     string            `json:"url"`
	Headers map[string]string `json:"headers"`
	Body    string            `json:"body"`
}

// Origin names where records come from.
type Origin struct {
	ProviderID, StreamID, LoadID string
}

// Record is one version of a mapped record.
type Record struct {
	ID        string
	Version   int64
	IsDeleted bool
	// Data is a canonical JSON object. A delete carries the last data.
	Data []byte
}

// Batch is the records of one request. No two have the same ID.
type Batch struct {
	Origin
	// ID is the request's idempotency key.
	ID uuid.UUID
	// Single is true when the one record travels as itself, with no envelope.
	Single  bool
	Records []Record
	// Columns lists the fields that Data is known to have, with their types.
	Columns []schemas.Column
	// AckURL and AckToken are empty when no server takes acknowledgements.
	AckURL, AckToken string
	// Hold, if not nil, must be called before waiting to try again, so that
	// no other request to the destination starts for that long.
	Hold func(time.Duration)
}
