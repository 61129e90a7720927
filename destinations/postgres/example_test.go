package postgres_test

import (
	"context"
	"log"
	"os"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/destinations/postgres"
)

func Example() {
	users, err := postgres.New(postgres.Options{URL: os.Getenv("WAREHOUSE_URL"), Table: "users"})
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
