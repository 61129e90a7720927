package template

import (
	"fmt"
	"slices"

	"github.com/waybill/waybill/internal/transform/names"
)

// Data is what a template reads.
type Data struct {
	Origin
	// Record is nil in the request of a whole batch.
	Record *Record
	// Batch is nil wherever Record is not.
	Batch *Batch
}

// Origin names where records come from.
type Origin struct{ ProviderID, StreamID, LoadID string }

// Record is one version of a record, whose Data is a JSON object.
type Record struct {
	ID        string
	Version   int64
	IsDeleted bool
	Data      []byte
}

// Batch is what the request of a whole batch can read.
type Batch struct {
	ID string
	// Records are JSON with no white space between its tokens.
	Records                        [][]byte
	AckURL, AckToken, PresignedURL string
}

var (
	originFields = []string{"ProviderID", "StreamID", "LoadID"}
	recordFields = []string{"Record", "RecordID", "Version", "IsDeleted"}
	batchFields  = []string{"Records", "RecordCount", "BatchID", "AckURL", "AckToken", "PresignedURL"}
	allFields    = slices.Concat(recordFields, originFields, batchFields)
)

// offers fails unless a template of this part may read the top-level field.
func (p Part) offers(name string) error {
	known := allFields
	switch p {
	case Body:
		known = slices.Concat(recordFields, originFields)
	case BatchBody:
		known = slices.Concat(batchFields, originFields)
	default:
	}
	if names.Index(known, name) >= 0 {
		return nil
	}
	hint := names.Hint(known, name)
	if p != BatchBody {
		hint += fmt.Sprintf(" (a record's own field is written .Record.%s)", name)
	}
	return fmt.Errorf("a %s template has no field .%s%s", p, name, hint)
}

func (d *Data) field(name string) (any, error) {
	i := names.Index(allFields, name)
	if i < 0 {
		return nil, fmt.Errorf("there is no field .%s%s", name, names.Hint(allFields, name))
	}
	name = allFields[i]
	if d.Record == nil && slices.Contains(recordFields, name) {
		return nil, fmt.Errorf("a request for a whole batch has no .%s; use it in body, or deliver by record", name)
	}
	if d.Batch == nil && slices.Contains(batchFields, name) {
		return nil, fmt.Errorf("a request for one record has no .%s", name)
	}
	switch name {
	case "ProviderID":
		return d.ProviderID, nil
	case "StreamID":
		return d.StreamID, nil
	case "LoadID":
		return d.LoadID, nil
	case "Record":
		return rawJSON(d.Record.Data), nil
	case "RecordID":
		return d.Record.ID, nil
	case "Version":
		return d.Record.Version, nil
	case "IsDeleted":
		return d.Record.IsDeleted, nil
	case "RecordCount":
		return len(d.Batch.Records), nil
	case "BatchID":
		return d.Batch.ID, nil
	case "AckURL":
		return d.Batch.AckURL, nil
	case "AckToken":
		return d.Batch.AckToken, nil
	case "PresignedURL":
		return d.Batch.PresignedURL, nil
	default:
		records := make([]any, len(d.Batch.Records))
		for i, record := range d.Batch.Records {
			records[i] = decode(record)
		}
		return records, nil
	}
}
