package warehouse

import (
	"fmt"
	"testing"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/schemas"
)

func TestAnOlderSpellingFillsTheListedColumn(t *testing.T) {
	for record, want := range map[string]string{`{"Email":1}`: "email[1]", `{"Email":1,"email":2}`: "email[2]Email[1]"} {
		fields, err := Fields(&destinations.Batch{Columns: []schemas.Column{{Name: "email"}}, Records: []destinations.Record{{Data: []byte(record)}}})
		if err != nil {
			t.Fatal(err)
		}
		got := ""
		for _, field := range Data(fields) {
			got += fmt.Sprintf("%s%s", field.Name, field.Values)
		}
		if got != want {
			t.Errorf("%s: %s", record, got)
		}
	}
}
