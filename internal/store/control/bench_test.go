package control

import (
	"database/sql"
	"path/filepath"
	"testing"
	"time"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

// BenchmarkOldRows shows any query whose cost grows with the history.
func BenchmarkOldRows(b *testing.B) {
	for _, engine := range []string{"sqlite", "postgres"} {
		b.Run(engine, func(b *testing.B) {
			db, err := OpenSQLite(b.Context(), filepath.Join(b.TempDir(), "control.db"))
			if err == nil && engine == "postgres" {
				_ = db.Close()
				pool, _ := sql.Open("pgx", testserver.Postgres(b))
				db, err = OpenPostgres(b.Context(), pool)
			}
			if err != nil {
				b.Fatal(err)
			}
			defer db.Close()
			update := func(b *testing.B, work func(*Tx)) {
				if err := db.Update(b.Context(), func(tx *Tx) error { work(tx); return nil }); err != nil {
					b.Fatal(err)
				}
			}
			update(b, func(tx *Tx) {
				old := series(300_000)
				tx.exec(old + `INSERT INTO waybill_runs SELECT n, 'r' || n, CASE n % 2 WHEN 0 THEN 'load' ELSE 'extract' END, 's' || n % 1000, 'd' || n % 1000, 'succeeded', '', n, n, n, 0, 0, '{}', '' FROM series`)
				tx.exec(old + `INSERT INTO waybill_events (seq, id, type, created_at, doc) SELECT n, 'e' || n, 'load.succeeded', n, '{}' FROM series`)
				tx.exec(old + `INSERT INTO waybill_deliveries SELECT n, 'd' || n, 'e' || n, 'oncall', 'delivered', '', NULL, '', '{}', '' FROM series`)
				putLoad(tx, "queued", "s2", nil)
				if db.postgres {
					tx.exec(`ANALYZE`)
				}
			})
			runs := func(f RunFilter) func(*Tx) { return func(tx *Tx) { tx.Runs(f, Page{Size: 50}) } }
			deliveries := func(f DeliveryFilter) func(*Tx) { return func(tx *Tx) { tx.Deliveries(f, Page{Size: 50}) } }
			for _, q := range []struct {
				name  string
				query func(*Tx)
			}{
				{"dispatch", func(tx *Tx) { tx.ActiveRuns(); tx.Inboxes(); tx.DueDeliveries(noon, 4); tx.DueSubjects(noon) }},
				{"queue", func(tx *Tx) { tx.ActiveRunsOf(run.Load, "s2"); tx.NextRunSeq(); tx.Run("r5") }},
				{"loads", runs(RunFilter{Kind: run.Load})},
				{"of-stream", runs(RunFilter{Kind: run.Load, Subject: "s2"})},
				{"of-rare-dataset", runs(RunFilter{Kind: run.Load, Dataset: "users"})},
				{"queued", runs(RunFilter{Kind: run.Load, Status: run.Queued})},
				{"failed", runs(RunFilter{Kind: run.Load, Status: run.Failed})},
				{"succeeded", runs(RunFilter{Kind: run.Load, Status: run.Succeeded})},
				{"succeeded-of-stream", runs(RunFilter{Kind: run.Load, Subject: "s2", Status: run.Succeeded})},
				{"events", func(tx *Tx) { tx.Events(EventFilter{}, Page{Size: 50}) }},
				{"rare-events", func(tx *Tx) { tx.Events(EventFilter{Type: "load.failed"}, Page{Size: 50}) }},
				{"dead", deliveries(DeliveryFilter{Status: Dead})},
				{"delivered", deliveries(DeliveryFilter{Status: Delivered})},
				{"of-event", deliveries(DeliveryFilter{EventID: "e5"})},
				{"undelivered", func(tx *Tx) { tx.Undelivered("") }},
				{"throughput", func(tx *Tx) { tx.Throughput("", "", time.UnixMicro(299_000), time.Hour) }},
				{"prune", func(tx *Tx) { tx.Prune(time.UnixMicro(0)) }},
			} {
				b.Run(q.name, func(b *testing.B) {
					for b.Loop() {
						update(b, q.query)
					}
				})
			}
		})
	}
}
