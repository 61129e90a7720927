//go:build live

package postgres

import (
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/waybill/waybill/extract/internal/sourcetest"
)

// TestLiveRedshift needs an empty database, in which it makes and drops two tables.
func TestLiveRedshift(t *testing.T) {
	_, rest, found := strings.Cut(os.Getenv("WAYBILL_LIVE_REDSHIFT"), "://")
	if !found {
		t.Skip("set WAYBILL_LIVE_REDSHIFT to redshift://USER:PASSWORD@HOST:5439/DATABASE?sslmode=require")
	}
	e := redshiftEngine(t, "postgres://"+rest, "SET enable_case_sensitive_identifier = true")
	// The suite's queries expect the column "Seen" to keep its capital.
	at, err := url.Parse(e.URL)
	if err != nil {
		t.Fatal("WAYBILL_LIVE_REDSHIFT is not a URL")
	}
	parameters := at.Query()
	parameters.Set("enable_case_sensitive_identifier", "true")
	at.RawQuery = parameters.Encode()
	e.URL, e.Warehouse = at.String(), true
	sourcetest.Run(t, e)

	sink := e.Open.Read(t, e.URL, "", `SELECT json_parse('{"n": 1234567890123456789}') AS s, from_hex('6162') AS b, 0.1::float8 + 0.2::float8 AS f`)
	if want := []string{`{"n":1234567890123456789}|"YWI="|0.30000000000000004`}; !slices.Equal(sink.Rows, want) {
		t.Errorf("got %v", sink.Rows)
	}
}
