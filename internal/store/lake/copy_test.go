package lake_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/store/lake/clicklake"
	"github.com/waybill/waybill/internal/store/lake/laketest"
	"github.com/waybill/waybill/internal/store/lake/pebblelake"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

func embedded(t *testing.T) *laketest.Driver {
	dir := t.TempDir()
	return laketest.Drive(t, func() (lake.Lake, error) { return pebblelake.Open(dir, pebblelake.Options{}) })
}

func cluster(t *testing.T) *laketest.Driver {
	pg, err := sql.Open("pgx", testserver.Postgres(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = pg.Close() })
	options := clicklake.Options{ClickHouse: testserver.ClickHouseHTTP(t), Postgres: pg}
	return laketest.Drive(t, func() (lake.Lake, error) { return clicklake.Open(t.Context(), options) })
}

func TestCopyKeepsEverything(t *testing.T) {
	for name, pair := range map[string][2]func(*testing.T) *laketest.Driver{
		"embedded to embedded": {embedded, embedded},
		"embedded to cluster":  {embedded, cluster},
		"cluster to embedded":  {cluster, embedded},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, to, ctx := pair[0](t), pair[1](t), t.Context()
			rows, delivered := []lake.Row{laketest.Gone("flagged", "1")}, map[string]lake.Entry{}
			for i := range 16_100 { // more than one window
				id := fmt.Sprint(i)
				rows, delivered[id] = append(rows, laketest.Row(id, id)), lake.Entry{State: lake.Delivered, Version: int64(i)}
			}
			from.Extract("users", true, append(rows, laketest.Row("missing", "1"))...)
			from.Extract("users", true, rows...)
			from.Extract("also", true, laketest.Row("7", "1"), laketest.Row("x", "1"))
			stage := from.Stage("empty")
			from.Must(stage.Commit(ctx, lake.Reading{Token: "t", Cursor: &lake.Cursor{Whole: 5}}))
			from.Must(stage.Close())

			ledger := from.Ledger("crm")
			var updates []lake.Update
			for id, entry := range delivered {
				updates = append(updates, lake.Update{ID: id, Entry: entry})
			}
			from.Must(ledger.Record(ctx, updates))
			from.Must(ledger.Advance(ctx, lake.Stream{Dataset: "users", Position: 2, Shape: "s", Generation: 3}))
			owed := lake.Entry{State: lake.Owed, FailedAt: 4, Message: "m"}
			from.Must(ledger.Mark(ctx, from.Updates("crm", map[string]lake.Entry{"5": owed, "missing": owed, "no record": owed})))
			from.Record("never advanced", map[string]lake.Entry{"7": {State: lake.Delivered}, "8": {State: lake.Rejected}, "9": owed})
			from.Reopen() // with marks that were never recorded

			to.Must(lake.Copy(ctx, to.Lake, from.Lake))

			for dataset, stream := range map[string]string{"users": "crm", "also": "never advanced", "empty": ""} {
				got, want := to.View(dataset, stream), from.View(dataset, stream)
				to.Expect(dataset, to.Records(got, lake.Span{}), from.Records(want, lake.Span{})...)
				to.Expect("unsettled of "+stream, to.Unsettled(got), from.Unsettled(want)...)
				laketest.Equal(to, "reading", got.Dataset().Reading, want.Dataset().Reading)
				laketest.Equal(to, "live", got.Dataset().Live, want.Dataset().Live)
				to.Must(got.Close())
				to.Must(want.Close())
			}
			view := to.View("users", "crm")
			laketest.Equal(to, "marks", len(to.Unsettled(view)), 3)
			to.Must(view.Close())
			view = to.View("users", "never advanced")
			to.Expect("a later dataset's entry", to.Lookup(view, "8"), laketest.Item{ID: "8", Data: "8", Entry: lake.Entry{State: lake.Rejected}})
			to.Must(view.Close())
			stream := to.Stream("crm")
			laketest.Equal(to, "stream", stream, lake.Stream{Dataset: "users", Shape: "s", Generation: 3, Writes: stream.Writes})
			laketest.Equal(to, "the next extract", to.Extract("users", true, rows...), lake.Diff{Unchanged: int64(len(rows))})

			if err := lake.Copy(ctx, to.Lake, from.Lake); err == nil || !strings.Contains(err.Error(), "not empty") {
				t.Errorf("a second copy gave %v, want it refused", err)
			}
		})
	}
}

// busy is a lake that is written to before each view.
type busy struct {
	lake.Lake
	write func()
}

func (b busy) View(ctx context.Context, dataset, stream string) (lake.View, error) {
	b.write()
	return b.Lake.View(ctx, dataset, stream)
}

func TestCopyOfBusyLakeHasNoLedgerAheadOfItsDataset(t *testing.T) {
	from, to, ctx := embedded(t), embedded(t), t.Context()
	ledger, version := from.Ledger("crm"), int64(0)
	from.Must(ledger.Advance(ctx, lake.Stream{Dataset: "users"}))
	deliver := func() {
		version++
		from.Extract("users", true, laketest.Row("a", fmt.Sprint(version)))
		from.Must(ledger.Record(ctx, from.Updates("crm", map[string]lake.Entry{"a": {State: lake.Delivered, Version: version}})))
	}
	to.Must(lake.Copy(ctx, to.Lake, busy{from.Lake, deliver}))
	to.Expect("the copy", to.All("users", "crm"), laketest.Item{ID: "a", Data: "2", Entry: lake.Entry{State: lake.Delivered, Version: 1}})
	deliver() // the copy has not taken the ledger from its writer
	from.Must(ledger.Close())
}
