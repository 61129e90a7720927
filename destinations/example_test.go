package destinations_test

import (
	"context"
	"fmt"
	"sync"

	"github.com/waybill/waybill/destinations"
)

// memory is a destination that keeps the highest version of each record.
type memory struct {
	mu      sync.Mutex
	records map[[2]string]destinations.Record
}

func (m *memory) Send(ctx context.Context, batch *destinations.Batch) destinations.Answer {
	if err := ctx.Err(); err != nil {
		return destinations.Answer{Outcome: destinations.Broken, Code: destinations.Timeout, Message: err.Error()}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, record := range batch.Records {
		if key := [2]string{batch.ProviderID, record.ID}; record.Version > m.records[key].Version {
			record.Data = append([]byte(nil), record.Data...) // the batch is reused after Send
			m.records[key] = record
		}
	}
	return destinations.Answer{Outcome: destinations.Accepted}
}

func (m *memory) Close() error { return nil }

func Example() {
	store := &memory{records: map[[2]string]destinations.Record{}}
	var destination destinations.Destination = store
	defer destination.Close()

	// An older version can arrive after a newer one.
	for _, record := range []destinations.Record{
		{ID: "42", Version: 2, Data: []byte(`{"plan":"pro"}`)},
		{ID: "42", Version: 1, Data: []byte(`{"plan":"free"}`)},
	} {
		batch := &destinations.Batch{Origin: destinations.Origin{ProviderID: "acme"}, Records: []destinations.Record{record}}
		fmt.Println(destination.Send(context.Background(), batch).Outcome == destinations.Accepted)
	}
	fmt.Printf("%s\n", store.records[[2]string{"acme", "42"}].Data)
	// Output:
	// true
	// true
	// {"plan":"pro"}
}
