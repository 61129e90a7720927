package schemas_test

import (
	"fmt"
	"log"

	"github.com/waybill/waybill/schemas"
)

func Example() {
	record, err := schemas.AppendJSON(nil, []byte(`{"price": 19.90, "name": "Zo\u00eb"}`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", record)

	schema, err := schemas.CompileRecordSchema([]byte(`{"required": ["id"]}`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(schema.Validate(record))
	// Output:
	// {"name":"Zoë","price":19.90}
	// field "id": is required
}
