package control

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/waybill/waybill/internal/alerts"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

var noon = time.Date(2025, 1, 6, 12, 0, 0, 0, time.UTC)

// place is an empty store that may be opened many times, as by many processes.
type place struct {
	*testing.T
	connect func() (*DB, error)
}

func onBothEngines(t *testing.T, test func(place)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "control.db")
		test(place{t, func() (*DB, error) { return OpenSQLite(t.Context(), path) }})
	})
	t.Run("postgres", func(t *testing.T) { test(inPostgres(t)) })
}

func inPostgres(t *testing.T) place {
	url := testserver.Postgres(t)
	return place{t, func() (*DB, error) {
		db, err := sql.Open("pgx", url)
		if err != nil {
			return nil, err
		}
		t.Cleanup(func() { _ = db.Close() })
		return OpenPostgres(t.Context(), db)
	}}
}

func (p place) open() *DB {
	p.Helper()
	db, err := p.connect()
	if err != nil {
		p.Fatal(err)
	}
	p.Cleanup(func() { _ = db.Close() })
	return db
}

func (p place) update(db *DB, work func(*Tx)) {
	p.Helper()
	if err := db.Update(p.Context(), func(tx *Tx) error { work(tx); return nil }); err != nil {
		p.Error(err)
	}
}

// equal compares a value as it prints.
func (p place) equal(what string, got any, want string) {
	p.Helper()
	if fmt.Sprint(got) != want {
		p.Errorf("%s: got %v, want %s", what, got, want)
	}
}

func putLoad(tx *Tx, id, stream string, ended *time.Time) *Run {
	r := &Run{Seq: tx.NextRunSeq(), Run: run.Run{ID: id, Kind: run.Load, DatasetID: "users", StreamID: stream, Status: run.Queued, Counts: run.NoCounts(run.Load)}}
	if ended != nil {
		r.Status, r.EndedAt, r.Loaded = run.Succeeded, ended, 10
	}
	tx.PutRun(r)
	return r
}

func putDelivery(tx *Tx, id, alert string, status DeliveryStatus, due time.Time, node string) {
	tx.AddEvent(alerts.Event{ID: id, Type: "load.failed", CreatedAt: due})
	tx.PutDelivery(&QueuedDelivery{Node: node, Delivery: Delivery{ID: id, EventID: id, AlertID: alert, Status: status, NextAttemptAt: &due}})
}

func idsOf[T any](all []*T, more bool) string {
	var ids []string
	for _, each := range all {
		ids = append(ids, reflect.ValueOf(*each).FieldByName("ID").String())
	}
	return fmt.Sprint(ids, more)
}

func TestUpdatesOfManyProcessesTakeTurns(t *testing.T) {
	onBothEngines(t, func(p place) {
		var writers sync.WaitGroup
		for _, db := range []*DB{p.open(), p.open(), p.open()} {
			for range 10 {
				writers.Go(func() {
					p.update(db, func(tx *Tx) {
						s := tx.Subject(run.Extract, "users")
						s.Schedules += "x"
						tx.PutSubject(s)
						putLoad(tx, s.Schedules, "out", nil)
					})
				})
			}
		}
		writers.Wait()
		p.update(p.open(), func(tx *Tx) {
			p.equal("counts", []int{len(tx.Subject(run.Extract, "users").Schedules), len(tx.ActiveRuns())}, "[30 30]")
		})
	})
}

func TestFailedUpdateLeavesNothing(t *testing.T) {
	onBothEngines(t, func(p place) {
		db, refused := p.open(), errors.New("refused")
		if err := db.Update(p.Context(), func(tx *Tx) error { putLoad(tx, "a", "out", nil); return refused }); !errors.Is(err, refused) {
			p.Errorf("the function's error: %v", err)
		}
		if db.Update(p.Context(), func(tx *Tx) error { putLoad(tx, "b", "out", nil); putLoad(tx, "b", "out", nil); return nil }) == nil {
			p.Error("a statement's error was lost")
		}
		err := run.Protect(func() error {
			return db.Update(p.Context(), func(tx *Tx) error { putLoad(tx, "c", "out", nil); panic("on purpose") })
		})
		p.equal("a panic is passed on", err != nil, "true")
		p.update(db, func(tx *Tx) { p.equal("runs", tx.ActiveRuns(), "[]") })
	})
}

func TestViewIsOneMoment(t *testing.T) {
	onBothEngines(t, func(p place) {
		db := p.open()
		p.equal("the view's error", db.View(p.Context(), func(tx *Tx) error {
			tx.Nodes()
			p.update(db, func(tx *Tx) { putLoad(tx, "a", "out", nil) })
			p.equal("runs", tx.ActiveRuns(), "[]")
			return nil
		}), "<nil>")
	})
}

func TestListsArePagedAndFiltered(t *testing.T) {
	onBothEngines(t, func(p place) {
		p.update(p.open(), func(tx *Tx) {
			for i := 1; i <= 5; i++ {
				putLoad(tx, fmt.Sprint(i), []string{"even", "odd"}[i%2], new(noon.Add(time.Duration(i)*time.Minute)))
				putDelivery(tx, fmt.Sprint(i), "oncall", []DeliveryStatus{Dead, Delivered}[i%2], noon, "")
			}
			putLoad(tx, "6", "even", nil)
			p.equal("first page", idsOf(tx.Runs(RunFilter{Kind: run.Load}, Page{Size: 4})), "[6 5 4 3] true")
			p.equal("last page", idsOf(tx.Runs(RunFilter{Dataset: "users"}, Page{Size: 2, Before: 3})), "[2 1] false")
			p.equal("by stream", idsOf(tx.Runs(RunFilter{Kind: run.Load, Subject: "even", Status: run.Succeeded}, Page{Size: 9})), "[4 2] false")
			p.equal("queued", idsOf(tx.Runs(RunFilter{Status: run.Queued}, Page{Size: 9})), "[6] false")
			p.equal("of a stream", idsOf(tx.ActiveRunsOf(run.Load, "even"), false), "[6] false")
			p.equal("by a name that is no text", idsOf(tx.Runs(RunFilter{Subject: "\x00\xff'"}, Page{Size: 9})), "[] false")
			p.equal("a run by such a name", tx.Run("\x00\xff") == nil, "true")
			p.equal("events", idsOf(tx.Events(EventFilter{Type: "load.failed"}, Page{Size: 2, Before: 5})), "[4 3] true")
			p.equal("dead letters", idsOf(tx.Deliveries(DeliveryFilter{Status: Dead, AlertID: "oncall"}, Page{Size: 9})), "[4 2] false")
			p.equal("undelivered", tx.Undelivered(""), "[{oncall dead 2}]")
			p.equal("throughput", tx.Throughput("", "", noon, 4*time.Minute), "[{0 30 0 0} {1 20 0 0}]")
			p.equal("a stream's throughput", tx.Throughput("odd", "", noon, time.Hour), "[{0 30 0 0}]")
		})
	})
}

func TestPruneKeepsWhatIsUnfinished(t *testing.T) {
	onBothEngines(t, func(p place) {
		p.update(p.open(), func(tx *Tx) {
			old := noon.Add(-time.Hour)
			putLoad(tx, "old", "out", &old)
			tx.PutFailures("old", []run.Failure{{Message: "a\x00b"}})
			putLoad(tx, "recent", "out", &noon)
			putLoad(tx, "queued", "out", nil)
			for _, status := range []DeliveryStatus{Pending, Dead, Delivered} {
				putDelivery(tx, string(status), "oncall", status, old, "")
			}
			p.equal("failures", tx.Failures("old"), "[a\x00b]")
			p.equal("more", tx.Prune(noon), "false")
			p.equal("runs", idsOf(tx.Runs(RunFilter{}, Page{Size: 9})), "[queued recent] false")
			p.equal("failures after", tx.Failures("old"), "[]")
			p.equal("events", idsOf(tx.Events(EventFilter{}, Page{Size: 9})), "[dead pending] false")
			p.equal("deliveries", idsOf(tx.Deliveries(DeliveryFilter{}, Page{Size: 9})), "[dead pending] false")

			tx.exec(series(pruneRows+1) + `INSERT INTO waybill_events (seq, id, type, created_at, doc) SELECT n + 10, 'e' || n, 'load.succeeded', 0, '{}' FROM series`)
			p.equal("a long prune", []bool{tx.Prune(noon), tx.Prune(noon)}, "[true false]")
		})
	})
}

func series(n int) string {
	return fmt.Sprintf(`WITH RECURSIVE series (n) AS (SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM series WHERE n < %d) `, n)
}

func TestWhatIsDue(t *testing.T) {
	onBothEngines(t, func(p place) {
		p.update(p.open(), func(tx *Tx) {
			later := noon.Add(time.Microsecond)
			putDelivery(tx, "recent", "busy", Pending, noon, "")
			putDelivery(tx, "oldest", "busy", Pending, noon.Add(-time.Hour), "")
			putDelivery(tx, "sending", "busy", Pending, later, "node")
			putDelivery(tx, "alone", "calm", Pending, noon, "")
			putDelivery(tx, "early", "calm", Pending, later, "")
			putDelivery(tx, "dead", "calm", Dead, noon, "")
			p.equal("deliveries", tx.DueDeliveries(noon, 2), "[{oldest } {sending node} {alone }]")

			for _, d := range [][3]string{{"first", "a", ""}, {"second", "a", ""}, {"behind", "b", ""}, {"in flight", "b", "node"}} {
				tx.AddEvent(alerts.Event{ID: d[0]})
				tx.PutDelivery(&QueuedDelivery{Incident: d[1], Node: d[2], Delivery: Delivery{
					ID: d[0], EventID: d[0], AlertID: "pager", Status: Pending, NextAttemptAt: new(noon.Add(-time.Minute)),
				}})
			}
			p.equal("one of each incident", tx.DueDeliveries(noon.Add(-time.Minute), 4), "[{oldest } {sending node} {first } {in flight node}]")
			p.equal("busy", []bool{tx.IncidentBusy(tx.Delivery("first")), tx.IncidentBusy(tx.Delivery("behind")), tx.IncidentBusy(tx.Delivery("recent"))}, "[false true false]")
			p.equal("latest", tx.LatestOfIncident(tx.Delivery("first")), "second")

			tx.PutSubject(&Subject{Kind: run.Extract, Name: "full", NextRun: &later, NextFull: &noon})
			tx.PutSubject(&Subject{Kind: run.Extract, Name: "early", NextRun: &later})
			tx.PutSubject(&Subject{Kind: run.Extract, Name: "manual"})
			if due := tx.DueSubjects(noon); len(due) != 1 || due[0].Name != "full" {
				p.Errorf("subjects: %v", due)
			}
		})
	})
}

func TestInboxIsClaimedInOrderAndInShares(t *testing.T) {
	onBothEngines(t, func(p place) {
		p.update(p.open(), func(tx *Tx) {
			for i, size := range []int{1, claimBytes, 2} {
				tx.exec(`INSERT INTO waybill_acks VALUES ($1, 'out', '', $2)`, i+1, "{}"+strings.Repeat(" ", size))
			}
			tx.AddAcks("other", run.PostedAcks{})
			p.equal("the first share", len(tx.ClaimAcks("out", "a")), "2")
			tx.ReleaseAcks("out", "a")
			p.equal("released", values[string](tx, `SELECT DISTINCT node FROM waybill_acks`), "[]")
			tx.ClaimAcks("out", "b")
			tx.DeleteAcks("out", "a")
			tx.DeleteAcks("other", "b")
			p.equal("after others' deletes", values[int](tx, `SELECT seq FROM waybill_acks ORDER BY seq`), "[1 2 3 4]")
			tx.DeleteAcks("out", "b")
			p.equal("the second share", len(tx.ClaimAcks("out", "b")), "1")
			tx.DeleteAcks("out", "b")
			tx.ClaimAcks("other", "c")
			p.equal("inboxes", tx.Inboxes(), "[{other c}]")
		})
	})
}

func TestLeasesHoldsAndSecrets(t *testing.T) {
	onBothEngines(t, func(p place) {
		db := p.open()
		p.update(db, func(tx *Tx) {
			tx.AddNode("a", "http://a", noon)
			tx.AddNode("b", "", noon)
			tx.RemoveNode("b")
			tx.PutHold("crm", noon)
			tx.PutHold("crm", noon.Add(time.Hour))
			tx.PutHold("crm", noon.Add(time.Minute))
			p.equal("the longest hold", tx.Hold("crm").Sub(noon), "1h0m0s")
			p.equal("secrets", []string{tx.AddSecret("key", "first"), tx.AddSecret("key", "second")}, "[first first]")
		})
		p.equal("a live node", fmt.Sprint(db.Renew(p.Context(), "a", time.UnixMicro(7))), "true <nil>")
		p.equal("one given up", fmt.Sprint(db.Renew(p.Context(), "b", noon)), "false <nil>")
		p.update(db, func(tx *Tx) { p.equal("nodes", tx.Nodes(), "[{a http://a  7}]") })
	})
}

func TestNewerFormatIsRefused(t *testing.T) {
	onBothEngines(t, func(p place) {
		p.update(p.open(), func(tx *Tx) { tx.exec(`INSERT INTO waybill_format (version_id, is_applied) VALUES (99, TRUE)`) })
		if _, err := p.connect(); err == nil || !strings.Contains(err.Error(), "format 99") {
			p.Errorf("got %v", err)
		}
	})
}

// A state folder's lock keeps this from happening to SQLite.
func TestFirstStartsMayCoincide(t *testing.T) {
	t.Parallel()
	p := inPostgres(t)
	var starts sync.WaitGroup
	for i := range 3 {
		starts.Go(func() {
			if db, err := p.connect(); err != nil {
				t.Error(err)
			} else {
				p.update(db, func(tx *Tx) { tx.AddNode(fmt.Sprint(i), "", noon) })
			}
		})
	}
	starts.Wait()
}

func TestProcessPausedInAnUpdateStopsNobodyForLong(t *testing.T) {
	t.Parallel()
	p := inPostgres(t)
	paused, other := p.open(), p.open()
	p.update(other, func(tx *Tx) { tx.AddNode("other", "", noon) })
	err := paused.Update(context.Background(), func(tx *Tx) error {
		tx.AddSecret("key", "late")
		p.equal("a renewal meanwhile", fmt.Sprint(other.Renew(t.Context(), "other", noon)), "true <nil>")
		p.equal("the pause goes on", tx.Secret("key"), "late")
		p.update(other, func(tx *Tx) { p.equal("the secret", tx.AddSecret("key", "other"), "other") })
		return nil
	})
	if err == nil {
		t.Error("the update that woke has committed")
	}
}
