package kafka

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/internal/transform/template"
	"github.com/waybill/waybill/schemas"
)

// message shares no memory with its batch, since the client may still be
// writing it after Send has given up.
type message struct {
	id string
	// value is nil for a tombstone.
	key, value []byte
	headers    []kgo.RecordHeader
}

// keySpace is the namespace of messages' idempotency keys. Consumers remember
// those and topics are compacted by a message's key, so neither form may change.
var keySpace = uuid.MustParse("3c1d8f52-90b7-4e0a-b6d4-6f2a7e5c91a8")

func messagesOf(batch *destinations.Batch) []message {
	messages := make([]message, len(batch.Records))
	for i, record := range batch.Records {
		key := schemas.AppendString([]byte(`{"provider_id":`), batch.ProviderID)
		key = append(schemas.AppendString(append(key, `,"id":`...), record.ID), '}')
		once := []byte(uuid.NewSHA1(keySpace, fmt.Appendf(nil, "%s %d %s", key, record.Version, batch.StreamID)).String())
		messages[i] = message{id: record.ID, key: key, headers: []kgo.RecordHeader{
			{Key: "Content-Type", Value: []byte("application/json")},
			{Key: "Idempotency-Key", Value: once},
			{Key: "X-Prequel-Idempotency-Key", Value: once},
			{Key: "X-Waybill-Provider-Id", Value: []byte(batch.ProviderID)},
			{Key: "X-Waybill-Stream-Id", Value: []byte(batch.StreamID)},
			{Key: "X-Waybill-Load-Id", Value: []byte(batch.LoadID)},
			{Key: "X-Waybill-Record-Id", Value: template.AppendPercentEncoded(nil, record.ID)},
			{Key: "X-Waybill-Record-Version", Value: strconv.AppendInt(nil, record.Version, 10)},
			{Key: "X-Waybill-Deleted", Value: strconv.AppendBool(nil, record.IsDeleted)},
		}}
		if !record.IsDeleted {
			messages[i].value = bytes.Clone(record.Data)
		}
	}
	return messages
}
