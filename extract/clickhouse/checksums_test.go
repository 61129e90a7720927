package clickhouse

import (
	"bytes"
	"testing"

	"github.com/waybill/waybill/internal/testkit/testserver"
)

func TestTheLargestSetOfBucketsFitsAQuery(t *testing.T) {
	t.Parallel()
	query := "SELECT count(), sum(number % 8) FROM numbers(262144) WHERE " + among("number", bytes.Repeat([]byte{0b1000_0100}, 262144/8))
	for _, db := range []string{testserver.ClickHouseHTTP(t), testserver.ClickHouseNative(t)} {
		if got := newSource.Read(t, db, "", query).Rows; len(got) != 1 || got[0] != "65536|294912" {
			t.Errorf("got %v", got)
		}
	}
}
