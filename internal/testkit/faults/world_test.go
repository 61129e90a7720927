package faults

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/store/lake/clicklake"
	"github.com/waybill/waybill/internal/store/lake/pebblelake"
	"github.com/waybill/waybill/internal/testkit/rig"
	"github.com/waybill/waybill/internal/testkit/testserver"
	"github.com/waybill/waybill/pipeline"
)

// stores are what outlives an engine.
type stores struct {
	// control is nil for SQLite in the rig's folder.
	control  control.Store
	openLake func() (lake.Lake, error)
	// losePower drops what was written and not synced.
	losePower func()
}

func embedded(*testing.T) stores {
	disk := vfs.NewCrashableMem()
	return stores{
		openLake:  func() (lake.Lake, error) { return pebblelake.Open("/", pebblelake.Options{FS: disk}) },
		losePower: func() { disk = disk.CrashClone(vfs.CrashCloneCfg{}) },
	}
}

func cluster(t *testing.T) stores {
	clickhouse := testserver.ClickHouseHTTP(t)
	db, err := sql.Open("pgx", testserver.Postgres(t))
	must(t, err)
	store, err := control.OpenPostgres(t.Context(), db)
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return stores{control: store, losePower: func() {}, openLake: func() (lake.Lake, error) {
		return clicklake.Open(context.Background(), clicklake.Options{ClickHouse: clickhouse, Postgres: db})
	}}
}

// world is a real engine between a source and a receiver whose truth is known.
type world struct {
	*rig.Rig
	settings
	t        *testing.T
	random   *rand.Rand
	stores   stores
	lake     lake.Lake
	fuse     *fuse
	receiver *receiver
	steps    rig.Log

	rows, former [rowCount]*row // nil for a row that is absent
	// vanished is true if a row was deleted that only a full read can miss.
	vanished bool
}

func newWorld(t *testing.T, random *rand.Rand, s settings, st stores) *world {
	w := &world{t: t, random: random, settings: s, stores: st}
	w.receiver = &receiver{
		say: w.say, aboutRecord: !s.batch || s.split, mayForget: s.ackTimeout, random: rand.New(rand.NewPCG(random.Uint64(), 0)),
		kept: map[string]rig.Record{}, rejected: map[version]bool{}, contents: map[version]rig.Record{}, bodies: map[string][]byte{},
	}
	w.openLake()
	w.Rig = rig.Start(t, s.yaml(), rig.Options{Serve: s.serve, FakeClock: true, Lake: w.lake, Control: st.control, Adjust: func(o *pipeline.Options) {
		w.fuse = newFuse(st.losePower)
		o.Lake, o.Control = fusedLake{w.lake, w.fuse}, fusedControl{o.Control, w.fuse}
	}})
	t.Cleanup(func() {
		if w.stop(); t.Failed() {
			t.Logf("settings: %+v\nsteps:\n%s\nlog:\n%s", s, &w.steps, &w.Log)
		}
	})
	w.Receiver.Script(w.receiver.answer)
	for id := range rowCount - 1 {
		w.put(id, &row{ID: id, Name: "a", Plan: "paid"})
	}
	return w
}

func (w *world) say(format string, args ...any) { _, _ = fmt.Fprintf(&w.steps, format+"\n", args...) }

func (w *world) openLake() {
	opened, err := w.stores.openLake()
	must(w.t, err)
	w.lake = opened
}

func (w *world) stop() {
	w.say("  stop (after a crash: %t)", w.fuse.alive.Err() != nil)
	now, cancel := context.WithCancel(context.Background())
	cancel()
	w.tolerate(w.Drain(now))
	if w.lake != nil {
		must(w.t, w.lake.Close())
		w.lake = nil
	}
}

func (w *world) restart() {
	w.stop()
	w.openLake()
	w.Restart()
}

// tolerate lets through the errors that the test itself brings about.
func (w *world) tolerate(err error) {
	w.t.Helper()
	if _, refused := errors.AsType[*run.Refusal](err); !refused && !errors.Is(err, errInjected) {
		must(w.t, err)
	}
}

// settle returns when all work is done, or the stores have crashed.
func (w *world) settle() {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.fuse.alive, 2*time.Minute)
	defer cancel()
	for w.fuse.alive.Err() == nil {
		if err := w.Engine.Settle(ctx); !errors.Is(err, errInjected) && w.fuse.alive.Err() == nil {
			must(w.t, err)
			return
		}
	}
}

// put replaces a row, or deletes it if r is nil.
func (w *world) put(id int, r *row) {
	w.former[id], w.rows[id] = w.rows[id], r
	if r == nil {
		w.say("  delete %d", id)
		w.Table("users").Delete(id)
		w.vanished = true
		return
	}
	r.UpdatedAt = w.Clock.Now()
	w.say("  put %.200s", encode(r))
	w.Table("users").Put(encode(r))
}

func (w *world) revert(id int) {
	if w.former[id] == nil {
		w.put(id, nil)
		return
	}
	w.put(id, new(*w.former[id]))
}

func (w *world) configure(change func(*settings)) {
	before := w.settings
	if change(&w.settings); w.settings != before {
		w.say("  configure %+v", w.settings)
		w.Reload(w.yaml())
	}
}

func (w *world) setMood(m mood) { w.receiver.locked(func() { w.receiver.mood = m }) }

func (w *world) queue(options run.ExtractOptions) []run.Run {
	w.say("  extract (full: %t, loads: %t)", options.Full, options.Loads())
	queued, err := w.Engine.Extract(context.Background(), []string{"users"}, options)
	w.tolerate(err)
	return queued
}

func (w *world) change(change run.StreamChange) {
	w.tolerate(w.Engine.ChangeStream(context.Background(), "out", change))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
