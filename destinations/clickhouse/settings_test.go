package clickhouse

import (
	"fmt"
	"strings"
	"testing"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

func sender(t *testing.T, url string) func(id int) destinations.Answer {
	d, err := New(Options{URL: url, Table: "t"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.Close() })
	return func(id int) destinations.Answer {
		return d.Send(t.Context(), &destinations.Batch{Records: []destinations.Record{{ID: fmt.Sprint(id), Version: 1, Data: []byte(`{"a":1}`)}}})
	}
}

// The URL stands in for a profile, which the test server cannot have.
func TestNoSettingMisleads(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{
		"limit=2", "offset=1", "data_type_default_nullable=1", "empty_result_for_aggregation_by_empty_set=1",
		"aggregate_functions_null_for_empty=1", "max_result_rows=1",
	} {
		if answer := sender(t, testserver.ClickHouseHTTP(t)+"?"+settings)(1); answer.Outcome != destinations.Accepted {
			t.Errorf("with %s, got %+v", settings, answer)
		}
	}
}

func TestTooManyPartsIsBackPressure(t *testing.T) {
	t.Parallel()
	url := testserver.ClickHouseHTTP(t)
	send := sender(t, url)
	send(1)
	testserver.Exec(t, url, "SYSTEM STOP MERGES t", "ALTER TABLE t MODIFY SETTING parts_to_delay_insert = 1, parts_to_throw_insert = 1")
	if answer := send(2); answer.Outcome != destinations.Throttled || !strings.Contains(answer.Message, "Too many parts") {
		t.Errorf("got %+v", answer)
	}
}
