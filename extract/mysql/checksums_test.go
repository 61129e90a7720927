package mysql

import (
	"strconv"
	"testing"

	"github.com/waybill/waybill/extract/internal/checksum"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

func TestARowTooLongForConcatHasAnUnknownHash(t *testing.T) {
	t.Parallel()
	text := column{Name: "half", Type: typeNamed("TEXT")}
	hash := new(session).Checksums([]column{text, text}, nil).Hash
	query := "SELECT " + hash + " AS hash FROM (SELECT SPACE(@@max_allowed_packet DIV 2) AS half) AS t"
	if got := newSource.Read(t, testserver.MySQL(t), "", query).IDs(); got != strconv.Itoa(checksum.Unknown) {
		t.Errorf("got %s", got)
	}
}
