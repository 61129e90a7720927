package pipeline_test

import (
	"fmt"
	"testing"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/testkit/rig"
)

func TestAShareOfRecordsMayFail(t *testing.T) {
	r, users := start(t, rig.Simple{Batch: true, Stream: "max_failed_records: 10%", Destination: "record_schema: {properties: {name: {minLength: 1}}}"})
	users.Fill(1, 2000, "a")
	users.Fill(1000, 1199, "") // They sort early.
	for range 2 {
		want(t, "with a tenth bad", ended(syncOne(t, r)), "partial records_failed")
		want(t, "delivered", len(r.Receiver.Live("out")), 1800)
	}
	users.Fill(1, 1, "")
	plan, err := r.Engine.Plan(t.Context(), "out", run.ExtractOptions{})
	want(t, "planning", err, nil)
	says(t, plan.Error.Message, "201 records", "10%")
	load := syncOne(t, r)
	want(t, "with one more", ended(load), "failed too_many_failures")
	says(t, load.Error.Message, "201 failures", "10%")
}

func TestAShareOfRowsMayFail(t *testing.T) {
	r, users := start(t, rig.Simple{Batch: true, Dataset: "max_failed_records: 10%, last_modified_column: at, columns: {n: integer}"})
	put := func(from, to int, n, day string) {
		for id := from; id <= to; id++ {
			users.Put(fmt.Sprintf(`{"id": %d, "n": %q, "at": "2025-01-%sT00:00:00Z"}`, id, n, day))
		}
	}
	put(1, 2000, "1", "01")
	put(1000, 1199, "x", "02")
	put(1, 1, "1", "03")
	for _, read := range []int{2000, 201} {
		extract, _ := r.Sync("users")
		want(t, "with a tenth bad", fmt.Sprint(ended(extract), " ", extract.Processed), fmt.Sprint("partial records_failed ", read))
	}
	put(2, 20, "x", "03")
	extract, _ := r.Sync("users")
	want(t, "with more", ended(extract), "failed too_many_failures")
	says(t, extract.Error.Message, "219 rows", "10%")
}
