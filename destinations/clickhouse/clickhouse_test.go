package clickhouse_test

import (
	"testing"

	"github.com/waybill/waybill/destinations/clickhouse"
)

func TestHTTPSNeedsNoParameter(t *testing.T) {
	for _, query := range []string{"", "?skip_verify=true", "?secure=true"} {
		if _, err := clickhouse.New(clickhouse.Options{URL: "https://ch.example.com:8443/analytics" + query, Table: "users"}); err != nil {
			t.Errorf("%q: %v", query, err)
		}
	}
}
