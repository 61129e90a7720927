package mysql_test

import (
	"context"
	"fmt"
	"log"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/mysql"
)

func Example() {
	source, err := mysql.New(mysql.Options{URL: "mysql://reader@localhost/app", Table: "users"})
	if err != nil {
		log.Fatal(err)
	}
	description, err := source.Describe(context.Background(), extract.Request{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(description.Columns, description.Key)
}
