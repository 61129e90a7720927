package clicklake

import (
	"fmt"
	"testing"

	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/store/lake/laketest"
)

func TestTheSharesOfACommitDoNotOverlap(t *testing.T) {
	t.Parallel()
	n := start(t, fresh(t))
	n.lake.limits.shareRows = 300
	n.inClickHouse(`SYSTEM STOP MERGES lake_records`)
	for tick := 1; tick <= 2; tick++ { // with no verdicts, and with them
		rows, want := numbered(1000, fmt.Sprint(tick))
		n.Extract("d", true, rows...)
		n.Expect("records", n.All("d", ""), want...)
		spans := fmt.Sprintf(`SELECT toUInt64(max(id)) - toUInt64(min(id)) + 1 AS ids FROM lake_records WHERE owner < %d AND tick = %d GROUP BY _part`, receiptsOf(0), tick)
		laketest.Equal(n.Driver, "parts", n.number(`SELECT count() FROM (`+spans+`)`), 4)
		laketest.Equal(n.Driver, "IDs within their spans", n.number(`SELECT toUInt64(sum(ids)) FROM (`+spans+`)`), 1000)
	}
}

// A page ends after so many versions, which may be fewer records, or part of one.
func TestAWalkAmongOldVersionsMissesNothing(t *testing.T) {
	t.Parallel()
	n := start(t, fresh(t))
	n.lake.limits.pageRows = 3
	rows, want := numbered(10, "v")
	n.Extract("d", true, rows...)
	for version := range 4 {
		want[4].Data, want[5].Data = fmt.Sprint(version), fmt.Sprint(version)
		n.Extract("d", false, laketest.Row(want[4].ID, want[4].Data), laketest.Row(want[5].ID, want[5].Data))
	}
	view := n.View("d", "")
	n.Expect("reading ahead", n.Records(view, lake.Span{}), want...)
	n.Must(n.lake.ahead.Acquire(t.Context(), pagesAhead))
	n.Expect("while other walks do", n.Records(view, lake.Span{}), want...)
	n.Must(view.Close())
}
