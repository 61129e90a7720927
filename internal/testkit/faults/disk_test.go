package faults

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/store/lake/pebblelake"
	"github.com/waybill/waybill/internal/testkit/rig"
)

var powerStride = flag.Int("power-stride", 7, "TestPowerLoss cuts the power at every n-th write to the disk")

// TestPowerLoss cuts the power before the k-th write to Pebble's files, keeps
// none or some of what was not synced, and starts again from that.
func TestPowerLoss(t *testing.T) {
	t.Parallel()
	for name, note := range map[string]string{"committed as a batch": "", "committed as tables": strings.Repeat("x", 1<<20)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk, random := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 0))
			var w *world
			var left atomic.Int64
			var power sync.RWMutex
			cut := errorfs.InjectorFunc(func(op errorfs.Op) error {
				if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && left.Add(-1) == 0 {
					w.fuse.crash()
				}
				return nil
			})
			w = newWorld(t, rand.New(rand.NewPCG(1, 0)), plainSettings(true), stores{
				openLake: func() (lake.Lake, error) {
					power.RLock()
					defer power.RUnlock()
					return pebblelake.Open("/", pebblelake.Options{FS: errorfs.Wrap(disk, cut)})
				},
				losePower: func() {
					power.Lock()
					defer power.Unlock()
					disk = disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: pick(random, 0, 0, 50), RNG: random})
				},
			})
			must(t, w.checkPromise())
			cuts, stride := 0, *powerStride
			if note == "" {
				stride = 1 // There are few writes.
			}
			for k := 1; ; k += stride {
				w.say("the power goes at write %d", k)
				w.put(0, &row{ID: 0, Name: "b", Note: note})
				w.put(1, nil)
				w.put(2, &row{ID: 2, Name: fmt.Sprint("n", k)})
				left.Store(int64(k))
				w.queue(run.ExtractOptions{})
				w.settle()
				met := left.Swap(0) <= 0
				if met {
					w.fuse.crash() // Waits for the cut, if Pebble came to it in the background.
				}
				w.stop()
				w.revert(0)
				w.revert(1)
				w.openLake()
				w.Restart()
				must(t, w.checkPromise())
				if !met {
					break
				}
				cuts++
			}
			if t.Logf("the power was cut at %d places", cuts); cuts < 3 {
				t.Error("that is too few for an extract and a load")
			}
		})
	}
}

// smallDisk says that it is full when it is told to.
type smallDisk struct {
	vfs.FS
	full atomic.Bool
}

func (d *smallDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	if d.full.Load() {
		return vfs.DiskUsage{AvailBytes: 1 << 20}, nil
	}
	return vfs.DiskUsage{AvailBytes: 1 << 40}, nil
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"before the extract", "before the mark", "before the outcome"} {
		t.Run(when, func(t *testing.T) {
			disk := &smallDisk{FS: vfs.NewMem()}
			w := newWorld(t, rand.New(rand.NewPCG(1, 0)), plainSettings(false), stores{
				openLake: func() (lake.Lake, error) { return pebblelake.Open("/", pebblelake.Options{FS: disk}) },
			})
			must(t, w.checkPromise())
			w.put(0, &row{ID: 0, Name: "b"})
			w.put(1, nil)
			var failed run.Run
			if when == "before the extract" {
				disk.full.Store(true)
				failed, _ = w.Sync("users")
			} else {
				w.Extract("users", run.ExtractOptions{Load: new(false)})
				disk.full.Store(when == "before the mark")
				w.Receiver.Script(func(request *rig.Request) rig.Reply { disk.full.Store(true); return w.receiver.answer(request) })
				failed = w.Load("out", run.LoadOptions{})
				w.Receiver.Script(w.receiver.answer)
			}
			if failed.Status != run.Failed || !strings.Contains(failed.Error.Message, "free some space") {
				t.Fatalf("got %s, want a failure that says to free some space", encode(failed))
			}
			if sent := len(w.Receiver.Take()); (sent > 0) != (when == "before the outcome") || w.Stream("out").IsCircuitBroken {
				t.Fatalf("%d requests were sent, and the stream is %s", sent, encode(w.Stream("out")))
			}

			disk.full.Store(false)
			w.revert(0)
			must(t, w.checkPromise())
			if alerted, err := w.checkAlerts(); alerted != 1 {
				t.Fatalf("%d failures were alerted, want 1: %v", alerted, err)
			}
		})
	}
}
