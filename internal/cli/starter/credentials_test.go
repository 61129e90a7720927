package starter

import (
	"strings"
	"testing"

	"github.com/waybill/waybill/internal/config"
)

func TestAWarehousesKeyComesFromTheEnvironment(t *testing.T) {
	const key = "first line\nsecond: line"
	set := func(string) (string, bool) { return key, true }
	for source, variable := range map[string]string{
		"snowflake://me@acme/shop/public?warehouse=loading": "SNOWFLAKE_PRIVATE_KEY",
		"bigquery://shop/crm":                               "BIGQUERY_SERVICE_ACCOUNT_JSON",
	} {
		d := &draft{Written: Written{Dataset: "users", Key: []string{"id"}}, Destination: "api", Type: config.WebhookRecord, Endpoint: "http://127.0.0.1/"}
		err := d.setSource(Options{Source: source, LookupEnv: func(string) (string, bool) { return "", false }})
		if err == nil || !strings.Contains(err.Error(), "export "+variable) {
			t.Errorf("%s without a key: %v", source, err)
		}
		if err := d.setSource(Options{Source: source, LookupEnv: set}); err != nil {
			t.Fatal(err)
		}
		text, _ := d.render()
		c, err := config.Parse("waybill.yaml", text, set)
		if err != nil || strings.Contains(text, "first line") {
			t.Fatalf("%v\n%s", err, text)
		}
		if s := c.Sources["app"]; string(s.URL) != source || s.Credentials.PrivateKey+s.Credentials.ServiceAccountJSON != key {
			t.Errorf("got %+v from\n%s", s, text)
		}
	}
}
