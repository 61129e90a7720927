package faults

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/waybill/waybill/internal/run"
)

var fullSweep = flag.Bool("full-sweep", false, "sweep in both delivery modes, with crashes too, and on the cluster's stores")

// TestSweep fails the k-th call of each store operation in a run, for every k.
func TestSweep(t *testing.T) {
	t.Parallel()
	type variant struct {
		name         string
		stores       func(*testing.T) stores
		batch, crash bool
	}
	variants := []variant{{"batches", embedded, true, false}}
	if *fullSweep {
		variants = append(variants, variant{"batches with crashes", embedded, true, true}, variant{"records", embedded, false, false},
			variant{"records with crashes", embedded, false, true}, variant{"cluster with crashes", cluster, true, true})
	}
	for _, v := range variants {
		for _, after := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/after=%t", v.name, after), func(t *testing.T) {
				t.Parallel()
				ops := writes
				if !after || *fullSweep {
					ops = slices.Concat(writes, reads)
				}
				for _, op := range ops {
					w := newWorld(t, rand.New(rand.NewPCG(1, 0)), plainSettings(v.batch), v.stores(t))
					must(t, w.checkPromise())
					f := fault{op: op, k: 1, after: after, crash: v.crash}
					for w.survives(f) {
						f.k++
					}
					if t.Logf("%s failed at %d places", op, f.k-1); f.k == 1 {
						t.Errorf("no run ever came to %s", op)
					}
					w.stop()
				}
			})
		}
	}
}

// survives makes an insert, an update and a delete, runs into the fault, takes
// the update and the insert back, and checks. It reports whether the fault was met.
func (w *world) survives(f fault) (met bool) {
	w.t.Helper()
	w.say("%s", f)
	failedBefore, err := w.checkAlerts()
	must(w.t, err)
	w.put(0, &row{ID: 0, Name: "b"})
	w.put(5, &row{ID: 5, Name: "b"})
	w.put(1, nil)
	w.put(2, &row{ID: 2, Name: fmt.Sprint("n", f.k)})

	w.fuse.arm(f)
	w.queue(run.ExtractOptions{})
	w.settle()
	// A stream is counted after its load has sent everything. That reads the lake
	// too, and is done again if it fails.
	var onlyCounting bool
	w.receiver.locked(func() {
		kept := w.receiver.kept
		onlyCounting = slices.Contains([]string{"lake.View", "view.Records", "view.Unsettled"}, f.op) && kept["1"].IsDeleted &&
			string(kept["0"].Data) == w.want(w.rows[0]) && string(kept["2"].Data) == w.want(w.rows[2]) && string(kept["5"].Data) == w.want(w.rows[5])
	})
	w.put(3, &row{ID: 3, Name: fmt.Sprint("n", f.k)})
	if f.op == "view.Lookup" { // Only a resend or an acknowledgement comes to it.
		_, err := w.Engine.Load(w.t.Context(), "out", run.LoadOptions{RecordIDs: []string{"4"}})
		w.tolerate(err)
		w.settle()
	}
	met = w.fuse.arm(fault{})

	w.stop()
	w.revert(0)
	w.revert(5)
	w.revert(1)
	w.openLake()
	w.Restart()
	must(w.t, w.checkPromise())
	failed, err := w.checkAlerts()
	must(w.t, err)
	// A control store that fails once may cost no run: the engine tries again.
	if inLake := f.op != "control.Update" && f.op != "control.View"; met && inLake && !onlyCounting && failed == failedBefore {
		w.t.Fatalf("%s, and no run failed", f)
	}
	return met
}
