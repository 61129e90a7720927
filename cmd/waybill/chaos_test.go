package main

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	runs "github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/store/lake/pebblelake"
	"github.com/waybill/waybill/internal/testkit/rig"
)

var (
	chaosKills = flag.Int("kills", 4, "how often TestChaos kills the program, at least")
	chaosSeed  = flag.Uint64("chaos-seed", 1, "the seed of TestChaos's edits and delays")
)

// Where a kill can land. One that finds no run under way is counted apart.
const (
	inStartUp  = "start-up"
	inRecovery = "recovery"
	inExtract  = "extract"
	inCommit   = "commit"
	inLoad     = "load"
	inBetween  = "between runs"
)

// TestChaos kills the program at random moments while its source changes. After
// every few kills, one run must make the receiver equal to the source.
func TestChaos(t *testing.T) {
	total := &chaosTally{landed: map[string]int{}}
	var totalMu sync.Mutex
	t.Cleanup(func() { t.Log("in all:", total) })
	for i, mode := range [][2]string{{"webhook_record", "run"}, {"webhook_batch", "run"}, {"webhook_record", "serve"}, {"webhook_batch", "serve"}} {
		t.Run(mode[0]+"/"+mode[1], func(t *testing.T) {
			t.Parallel()
			c := newChaos(t, mode[0], mode[1], rand.New(rand.NewPCG(*chaosSeed, uint64(i))))
			c.check()
			for c.kills*4 < *chaosKills {
				for goal := min(c.kills+1+c.random.IntN(3), (*chaosKills+3)/4); c.kills < goal; {
					c.strike()
				}
				c.check()
			}
			if t.Log(&c.chaosTally); c.lost+c.wrong > 0 {
				t.Error("the promise was broken")
			}
			totalMu.Lock()
			defer totalMu.Unlock()
			total.add(&c.chaosTally)
		})
	}
}

type chaosTally struct {
	landed        map[string]int
	kills, checks int
	// A record is lost if the receiver lacks its last change, wrong if it came
	// with content that it should not have, and repeated if a version came again.
	received, lost, wrong, repeated int
}

func (t *chaosTally) add(other *chaosTally) {
	for phase, n := range other.landed {
		t.landed[phase] += n
	}
	t.kills, t.checks, t.received = t.kills+other.kills, t.checks+other.checks, t.received+other.received
	t.lost, t.wrong, t.repeated = t.lost+other.lost, t.wrong+other.wrong, t.repeated+other.repeated
}

func (t *chaosTally) String() string {
	return fmt.Sprintf("%d kills %v, %d checks; of %d records received: %d lost, %d wrong, %d repeated",
		t.kills, strings.TrimPrefix(fmt.Sprint(t.landed), "map"), t.checks, t.received, t.lost, t.wrong, t.repeated)
}

// A change to every row is committed as tables, and marked in two windows.
const (
	chaosRows = 300
	chaosPad  = 24 << 10
)

type chaos struct {
	*folder
	command  string
	random   *rand.Rand
	receiver *rig.Receiver
	// rows holds each row's value, from 1 to 3, or 0 while it is deleted.
	rows, former [chaosRows]int
	seq          uint64 // the dataset's, when last seen
	// spans are how long the last undisturbed run took to these points.
	toOpen, toLoad time.Duration

	mu sync.Mutex
	chaosTally
	versions map[[2]int64]int // a row's value, by its id and version
	newest   [chaosRows]int64
}

func newChaos(t *testing.T, delivery, command string, random *rand.Rand) *chaos {
	c := &chaos{command: command, random: random, receiver: rig.NewReceiver(t), versions: map[[2]int64]int{}}
	c.landed = map[string]int{}
	c.receiver.Script(c.receive)
	c.folder = newFolder(t, fmt.Sprintf(`
server: {listen: "127.0.0.1:0"}
sources: {drop: {vendor: files, url: .}}
datasets: {users: {source: drop, glob: users.csv, primary_key_column: id, detect_deletes: true, max_deletes: 100%%}}
destinations: {hook: {type: %s, request_template: {uri: %q}, signature: none}}
streams: {out: {dataset: users, destination: hook, on_delete: send}}
`, strings.Replace(delivery, "batch", "batch, max_size_per_batch: 10", 1), c.receiver.URL))
	c.edit(chaosRows)
	return c
}

func chaosText(id, value int) string {
	return strings.Repeat(fmt.Sprintf("%03d-%03d.", id, value), chaosPad/8)
}

// edit takes n rows, and reverts, deletes or changes each.
func (c *chaos) edit(n int) {
	for _, id := range c.random.Perm(chaosRows)[:n] {
		next := c.random.IntN(4)
		if c.random.IntN(3) == 0 {
			next = c.former[id]
		}
		c.former[id], c.rows[id] = c.rows[id], next
	}
	csv := []byte("id,text\n")
	for id, value := range c.rows {
		if value > 0 {
			csv = fmt.Appendf(csv, "%d,%s\n", id, chaosText(id, value))
		}
	}
	c.Write("users.csv", string(csv))
}

func (c *chaos) receive(request *rig.Request) rig.Reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, record := range request.Records {
		id, _ := strconv.Atoi(record.ID)
		value := 3
		for value > 0 && string(record.Data) != fmt.Sprintf(`{"id":"%d","text":"%s"}`, id, chaosText(id, value)) {
			value--
		}
		garbled := value == 0
		if record.IsDeleted {
			value = 0
		}
		key := [2]int64{int64(id), record.Version}
		before, seen := c.versions[key]
		if garbled || seen && before != value {
			c.wrong++
		} else if seen {
			c.repeated++
		}
		c.versions[key], c.newest[id] = value, max(c.newest[id], record.Version)
		c.received++
	}
	request.Body, request.Records = nil, nil // A long run would hold gigabytes.
	return rig.Reply{}
}

func (c *chaos) receivedSoFar() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.received
}

// check lets one run finish, and compares.
func (c *chaos) check() {
	c.edit(c.random.IntN(chaosRows / 2))
	opened, before, started := c.opened(), c.receivedSoFar(), time.Now()
	p := c.Start("run")
	c.await(p, opened)
	c.toOpen = time.Since(started)
	c.await(p, func() bool { return c.receivedSoFar() > before })
	c.toLoad = time.Since(started)
	p.Wait().Exits(0)
	c.phase(started)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.checks++
	for id, value := range c.rows {
		if c.versions[[2]int64{int64(id), c.newest[id]}] != value {
			c.lost++
		}
	}
}

// strike starts the program and kills it at a random moment after one of
// several signs, since by time alone the short phases would seldom be hit.
func (c *chaos) strike() {
	aim := c.random.IntN(6)
	c.edit([]int{5, chaosRows / 4, chaosRows, chaosRows, chaosRows, chaosRows}[max(aim, c.random.IntN(3))])
	opened, before, started := c.opened(), c.receivedSoFar(), time.Now()
	var p *process
	if c.command == "serve" && aim > 1 {
		s := c.Serve()
		s.Call("POST", "/import/datasets/users/extract", "{}", nil)
		p, opened = s.process, func() bool { return true }
	} else {
		p = c.Start(c.command)
	}
	within := 5 * time.Millisecond
	switch aim {
	case 0:
		within = c.toOpen
	case 1:
		c.await(p, opened)
	case 2:
		c.await(p, opened)
		within = (c.toLoad - c.toOpen) / 2
	case 3:
		c.await(p, func() bool { return c.staged(started) || c.receivedSoFar() > before })
	default:
		goal := before + 1 + c.random.IntN(chaosRows/2)
		c.await(p, func() bool { return c.receivedSoFar() >= goal })
	}
	time.Sleep(time.Duration(c.random.Int64N(int64(within) + 1)))
	if c.random.IntN(4) == 0 {
		c.edit(chaosRows / 10)
	}
	ended := p.Kill()
	phase := c.phase(started)
	if ended.Code != -1 { // It had exited, so this was no kill.
		ended.Exits(0)
		return
	}
	if phase == inRecovery && !opened() {
		phase = inStartUp
	}
	c.landed[phase]++
	if phase != inBetween {
		c.kills++
	}
}

// await polls finely. It gives up on a sign that does not come, as when a
// server has nothing to send.
func (c *chaos) await(p *process, sign func() bool) {
	for deadline := time.Now().Add(5 * time.Second); !sign() && !p.Ended() && time.Now().Before(deadline); {
		time.Sleep(200 * time.Microsecond)
	}
}

// opened returns a test of whether a process has touched the stores since now.
func (c *chaos) opened() func() bool {
	list := func() map[string]int64 {
		times := map[string]int64{}
		for _, name := range []string{"control.db-shm", "control.db-wal", "lake/db"} {
			if info, err := os.Stat(c.Path(".waybill/" + name)); err == nil {
				times[name] = info.ModTime().UnixNano()
			}
		}
		return times
	}
	before := list()
	return func() bool { return !maps.Equal(before, list()) }
}

// staged reports whether an extract has begun to write its changes as tables.
func (c *chaos) staged(since time.Time) bool {
	entries, _ := os.ReadDir(c.Path(".waybill/lake/staging"))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.ModTime().After(since) {
			return true
		}
	}
	return false
}

// phase tells how far a process had come. It reads a copy of the state, so as
// to leave all recovery to the next process.
func (c *chaos) phase(started time.Time) string {
	t, copied := c.t, c.Path("copy")
	must(t, os.CopyFS(copied, os.DirFS(c.Path(".waybill"))))
	defer os.RemoveAll(copied)
	records, err := pebblelake.Open(filepath.Join(copied, "lake"), pebblelake.Options{})
	must(t, err)
	defer records.Close()
	dataset, err := records.Dataset(t.Context(), "users")
	must(t, err)
	committed := dataset.Seq > c.seq
	c.seq = dataset.Seq

	store, err := control.OpenSQLite(t.Context(), filepath.Join(copied, "control.db"))
	must(t, err)
	defer store.Close()
	var latest []*control.Run
	must(t, store.View(t.Context(), func(tx *control.Tx) error {
		latest, _ = tx.Runs(control.RunFilter{}, control.Page{Size: 20})
		return nil
	}))
	phase := inRecovery
	for _, r := range latest {
		switch {
		case r.StartedAt == nil || r.StartedAt.Before(started):
		case r.Status != runs.Running:
			phase = inBetween
		case r.Kind == runs.Load:
			return inLoad
		case committed || c.staged(started):
			return inCommit
		default:
			return inExtract
		}
	}
	return phase
}
