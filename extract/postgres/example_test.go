package postgres_test

import (
	"context"
	"fmt"
	"log"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/postgres"
)

func Example() {
	source, err := postgres.New(postgres.Options{URL: "postgres://reader@localhost/app", Table: "public.users"})
	if err != nil {
		log.Fatal(err)
	}
	description, err := source.Describe(context.Background(), extract.Request{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(description.Columns, description.Key)
}
