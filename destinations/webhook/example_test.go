package webhook_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/google/uuid"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/destinations/webhook"
)

func Example() {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Println(r.Method, r.URL, string(body))
	}))
	defer server.Close()

	crm, err := webhook.New(webhook.Options{
		Request: webhook.Template{Method: "PUT", URI: server.URL + "/users/{{.RecordID}}", Body: `{"name": "{{.Record.name}}"}`},
		Secrets: []string{"whsec_b25seS1hbi1leGFtcGxl"},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer crm.Close()

	answer := crm.Send(context.Background(), &destinations.Batch{
		ID: uuid.New(), Single: true,
		Records: []destinations.Record{{ID: "42", Version: 1, Data: []byte(`{"name":"Zoë \"Z\""}`)}},
	})
	fmt.Println(answer.Outcome == destinations.Accepted)
	// Output:
	// PUT /users/42 {"name": "Zoë \"Z\""}
	// true
}
