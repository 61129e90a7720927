package faults

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
)

var (
	seeds        = flag.Int("seeds", 4, "how many seeds the model runs on the embedded stores")
	clusterSeeds = flag.Int("cluster-seeds", 2, "how many seeds it runs on the cluster's")
	firstSeed    = flag.Int("first-seed", 1, "where the seeds start")
)

func TestModel(t *testing.T) {
	t.Parallel()
	explore(t, *seeds, 3, embedded)
}

func TestModelOnClusterStores(t *testing.T) {
	t.Parallel()
	explore(t, *clusterSeeds, 1, cluster)
}

func explore(t *testing.T, seeds, rounds int, open func(*testing.T) stores) {
	for seed := *firstSeed; seed < *firstSeed+seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			must(t, play(t, seed, rounds, open(t)))
		})
	}
}

func TestModelCatchesALakeThatDropsMarks(t *testing.T) {
	t.Parallel()
	// Few seeds have the failures that make a mark matter. The search starts at one.
	for seed := 9; seed <= 200; seed++ {
		var found error
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			s := embedded(t)
			open := s.openLake
			s.openLake = func() (lake.Lake, error) { l, err := open(); return markDropper{l}, err }
			found = play(t, seed, 3, s)
		})
		if found != nil {
			t.Logf("seed %d: %v", seed, found)
			return
		}
	}
	t.Fatal("the model found nothing wrong")
}

type markDropper struct{ lake.Lake }

func (l markDropper) Ledger(ctx context.Context, stream string) (lake.Ledger, error) {
	ledger, err := l.Lake.Ledger(ctx, stream)
	return unmarkingLedger{ledger}, err
}

type unmarkingLedger struct{ lake.Ledger }

func (unmarkingLedger) Mark(context.Context, []lake.Update) error { return nil }

// play checks after every few steps, since a later change to a record would
// hide that an earlier one was lost. Odd seeds deliver in batches.
func play(t *testing.T, seed, rounds int, s stores) error {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	w := newWorld(t, random, randomSettings(random, seed%2 == 1), s)
	for range rounds {
		for range 2 + random.IntN(7) {
			w.step()
		}
		w.edit()
		if err := w.checkPromise(); err != nil {
			return err
		}
		if w.chance(30) {
			if err := w.checkResend(); err != nil {
				return err
			}
		}
	}
	_, err := w.checkAlerts()
	return err
}

func (w *world) chance(percent int) bool { return w.random.IntN(100) < percent }

// step changes something, and runs the pipeline into one kind of trouble.
func (w *world) step() {
	w.say("step")
	w.Clock.Advance(pick(w.random, 0, 0, time.Second, time.Minute, 6*time.Minute, ackTimeout))
	w.edit()
	w.setMood(pick(w.random, well, erratic, erratic, erratic, deferring))
	if w.chance(85) {
		w.change(run.StreamChange{IsCircuitBroken: new(false), IsPaused: new(false)})
	}
	switch roll := w.random.IntN(100); {
	case roll < 25:
		w.failStore(true)
	case roll < 35:
		w.failStore(false)
	case roll < 55:
		w.meddle()
	case roll < 62:
		w.configure(func(s *settings) { s.timeout = 30 * time.Millisecond })
		w.setMood(hanging)
		w.work()
		w.configure(func(s *settings) { s.timeout = time.Minute })
	case roll < 66:
		w.trigger()
		w.restart()
		w.settle()
	case roll < 73:
		w.detour()
	case roll < 83 && w.batch:
		w.overtake()
	default:
		w.work()
	}
	if w.chance(25) {
		w.receiver.applyLate()
	}
}

func (w *world) edit() {
	for range w.random.IntN(5) {
		id := w.random.IntN(1 + w.random.IntN(rowCount)) // The first rows change most.
		r := row{ID: id, Name: "a", Plan: "paid"}
		if w.rows[id] != nil {
			r = *w.rows[id]
		}
		switch roll := w.random.IntN(100); {
		case roll < 30:
			w.revert(id)
			continue
		case roll < 45 && w.rows[id] != nil:
			w.put(id, nil)
			continue
		case roll < 60:
			r.Archived = !r.Archived
		case roll < 70:
			r.Plan = pick(w.random, "free", "paid")
		case roll < 75:
			r.Note += "x"
		default:
			r.Name = pick(w.random, "a", "a", "b", "b", "c", "")
		}
		w.put(id, &r)
	}
	if w.chance(30) {
		w.configure(func(s *settings) {
			*pick(w.random, &s.mapping, &s.body, &s.filter) = w.random.IntN(3)
			s.maxFailed = pick(w.random, 1, 2, 100, 100)
		})
	}
}

func (w *world) trigger() {
	if w.chance(85) {
		w.queue(run.ExtractOptions{Full: w.chance(40), Load: new(w.chance(92))})
		return
	}
	options := pick(w.random, run.LoadOptions{}, run.LoadOptions{Resend: run.ResendAll}, run.LoadOptions{Resend: run.ResendRejected},
		run.LoadOptions{RecordIDs: []string{strconv.Itoa(w.random.IntN(rowCount))}})
	w.say("  load %+v", options)
	_, err := w.Engine.Load(context.Background(), "out", options)
	w.tolerate(err)
}

func (w *world) work() {
	w.trigger()
	w.settle()
	w.receiver.postAcks(pick(w.random, 0, 0.5))
	w.settle()
}

func (w *world) failStore(crash bool) {
	f := fault{op: pick(w.random, "", "", "ledger.Record"), k: 1, after: w.chance(40), crash: crash}
	if f.op == "" {
		f.k += w.random.IntN(16)
	}
	if w.workInto(f); !crash {
		return
	}
	w.fuse.crash()
	w.stop()
	w.edit() // Before a server takes up what was cut short.
	w.openLake()
	w.Restart()
	w.settle()
}

// detour runs under another config, whose load cannot store the stream's
// position, and goes back.
func (w *world) detour() {
	w.work()
	before := w.settings
	w.configure(func(s *settings) { s.mapping = (s.mapping + 1) % len(mappings) })
	w.workInto(fault{op: "ledger.Advance", k: 1 + w.random.IntN(2)})
	w.configure(func(s *settings) { *s = before })
}

// overtake changes records that await their acknowledgement, and lets that
// come when a load has passed the changes without taking them up.
func (w *world) overtake() {
	w.setMood(deferring)
	w.queue(run.ExtractOptions{})
	w.settle()
	for id := range rowCount / 2 {
		w.revert(id)
	}
	w.workInto(fault{op: "view.Unsettled", k: 1 + w.random.IntN(2)})
	w.receiver.postAcks(1)
	w.settle()
}

func (w *world) workInto(f fault) {
	w.say("  %s", f)
	w.fuse.arm(f)
	w.work()
	w.fuse.arm(fault{})
}

// meddle does something while a load waits for an answer.
func (w *world) meddle() {
	held, idle := make(chan chan struct{}, 1), make(chan struct{})
	w.receiver.locked(func() { w.receiver.hold = held })
	w.trigger()
	settling, stopSettling := context.WithCancel(context.Background())
	var err error
	go func() { err = w.Engine.Settle(settling); close(idle) }()
	release := make(chan struct{})
	select {
	case release = <-held:
		stopSettling()
		<-idle
	case <-idle: // Nothing was owed.
		stopSettling()
		w.receiver.locked(func() { w.receiver.hold = nil })
		must(w.t, err)
	}

	switch w.random.IntN(7) {
	case 0:
		w.say("  pause")
		w.change(run.StreamChange{IsPaused: new(true)})
	case 1:
		if active := w.Stream("out").ActiveRun; active != nil {
			w.say("  cancel")
			_, err := w.Engine.Cancel(context.Background(), run.Ref{Kind: run.Load, ID: active.ID})
			w.tolerate(err)
		}
	case 2:
		w.receiver.postAcks(1)
	case 3:
		w.restart()
	default:
		w.edit()
		w.Wait(w.queue(run.ExtractOptions{Full: w.chance(40)})[0])
	}
	close(release)
	w.settle()
}
