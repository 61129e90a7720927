package clickhouse_test

import (
	"context"
	"log"
	"os"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/destinations/clickhouse"
)

func Example() {
	users, err := clickhouse.New(clickhouse.Options{URL: os.Getenv("CLICKHOUSE_URL"), Table: "users"})
	if err != nil {
		log.Fatal(err)
	}
	defer users.Close()

	answer := users.Send(context.Background(), &destinations.Batch{
		Origin:  destinations.Origin{ProviderID: "acme"},
		Records: []destinations.Record{{ID: "42", Version: 1, Data: []byte(`{"name":"Zoë"}`)}},
	})
	if answer.Outcome != destinations.Accepted {
		log.Print(answer.Message)
	}
}
