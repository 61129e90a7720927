package clickhouse_test

import (
	"context"
	"fmt"
	"log"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/clickhouse"
)

func Example() {
	source, err := clickhouse.New(clickhouse.Options{URL: "clickhouse://reader@localhost:9000/app", Table: "events"})
	if err != nil {
		log.Fatal(err)
	}
	description, err := source.Describe(context.Background(), extract.Request{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(description.Columns, description.Key)
}
