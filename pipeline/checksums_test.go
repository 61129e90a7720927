package pipeline_test

import (
	"testing"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/testkit/realsources"
	"github.com/waybill/waybill/internal/testkit/rig"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

func TestAProvidersDatasetUsesChecksums(t *testing.T) {
	t.Parallel()
	db := testserver.Postgres(t)
	testserver.Exec(t, db, "CREATE TABLE accounts AS SELECT generate_series(1, 1000) AS id, 0 AS seats")
	c := company{rig.Start(t, products+"server: {allowed_networks: [127.0.0.1]}\n", realsources.In(rig.Options{Serve: true, FakeClock: true})), t}
	_, err := c.Engine.Providers().CreateProvider(t.Context(), run.ProviderChange{ID: "a", Products: &[]string{"crm"}})
	c.must(err)
	c.must(c.put(config.SourceKind, "", `{"id": "db", "provider_id": "a", "vendor": "postgres", "url": %q}`, db))
	c.must(c.put(config.DatasetKind, "", `{"id": "d", "source_id": "db", "table": "accounts", "primary_key_column": "id", "change_detection": "checksum", "detect_deletes": true}`))
	c.must(c.put(config.StreamKind, "", `{"id": "s", "dataset_id": "d", "object": "crm.accounts"}`))
	c.Sync("d")
	want(t, "sent", len(rig.IDs(c.Receiver.Take())), 1000)

	c.Restart()
	quiet, _ := c.Sync("d")
	want(t, "read and unchanged", []int64{quiet.Processed, quiet.Unchanged}, "[0 1000]")

	testserver.Exec(t, db, "UPDATE accounts SET seats = 1 WHERE id = 1", "DELETE FROM accounts WHERE id = 2")
	plan, err := c.Engine.Plan(t.Context(), "s", run.ExtractOptions{})
	c.must(err)
	want(t, "planned", []int64{plan.Changed, plan.Deleted}, "[1 1]")
	changed, _ := c.Sync("d")
	want(t, "sent", rig.IDs(c.Receiver.Take()), "[1 -2]")
	want(t, "few were read", changed.Processed < 100, true)
	want(t, "unchanged", changed.Unchanged, 998)
}
