package clicklake

import (
	"slices"
	"sync"

	"github.com/waybill/waybill/internal/store/lake"
)

// An entry's Filing.Mark is the number of its window, or 0. Its Filing.Slot is
// twice its place in that window, plus filed if the ID may have a row, which
// the next one would leave for Tidy.
const filed = 1

// awaited is what a writer knows of its own windows: which of their marks have
// no outcome yet. A window that it loses track of stays for the next writer.
type awaited struct {
	mu sync.Mutex
	// last is the number of the latest window. It starts at the writer's fence
	// times 2^32, so that no two writers give one number.
	last    uint64
	windows map[uint64][]bool
}

// open numbers a window, and files its updates under it.
func (a *awaited) open(updates []lake.Update) uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.last++
	for i := range updates {
		filing := &updates[i].Entry.Filing
		*filing = lake.Filing{Mark: a.last, Slot: int64(2*i) | filing.Slot&filed}
	}
	a.windows[a.last] = slices.Repeat([]bool{true}, len(updates))
	return a.last
}

// settle notes outcomes, and returns the windows that then wait for none.
func (a *awaited) settle(updates []lake.Update) (spent []uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range updates {
		filing := updates[i].Entry.Filing
		if waits := a.windows[filing.Mark]; waits != nil {
			waits[filing.Slot/2] = false
		}
	}
	for number, waits := range a.windows {
		if !slices.Contains(waits, true) {
			delete(a.windows, number)
			spent = append(spent, number)
		}
	}
	return spent
}

// forget is for when nobody knows whether the outcomes last noted were stored.
func (a *awaited) forget() {
	a.mu.Lock()
	defer a.mu.Unlock()
	clear(a.windows)
}
