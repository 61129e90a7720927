package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/testkit/rig"
	"github.com/waybill/waybill/pipeline"
)

// estate is one or two nodes between two customers' tables and a crm.
type estate struct {
	*rig.Rig
	plot
	t      *testing.T
	random *rand.Rand
	// twin is the second node, or nil. It gets a config later than the first.
	twin    *rig.Rig
	twinHas plot
	fuse    *fuse
	crm     *crm
	clock   sourceClock
	steps   rig.Log

	rows   [2][len(objects)]map[int]entity // by tenant, object and ID
	serial int
	// before is the owner before the present one.
	before owner
	// abandoned is the last label whose streams were removed with their records left.
	abandoned int
	// unheeded is the old name of each stream that was renamed without renamed_from.
	unheeded map[int]string
	// sweepNeeded is true after a change of the source's clock that only the daily sweep can see.
	sweepNeeded, zoneChanged bool
}

func newEstate(t *testing.T, random *rand.Rand, p plot, nodes int) *estate {
	e := &estate{t: t, random: random, plot: p, twinHas: p, before: p.owner, serial: p.label, fuse: newFuse(func() {}), unheeded: map[int]string{}}
	stores := embedded(t)
	records, err := stores.openLake()
	must(t, err)
	db, err := control.OpenSQLite(t.Context(), t.TempDir()+"/control.db")
	must(t, err)
	t.Cleanup(func() {
		if must(t, errors.Join(records.Close(), db.Close())); t.Failed() {
			t.Logf("plot: %+v, on %d nodes\nsteps:\n%s", p, nodes, &e.steps)
		}
	})
	options := rig.Options{Serve: true, FakeClock: true, Lake: records, Control: db, Adjust: func(o *pipeline.Options) {
		tables := o.NewSource
		o.NewSource = func(s *config.Source, d *config.Dataset) (extract.Source, error) {
			table, err := tables(s, d)
			return clockedSource{table, &e.clock}, err
		}
		o.Lake, o.Shared, o.Lease = fusedLake{records, e.fuse}, nodes > 1, 365*24*time.Hour
		if e.Rig != nil {
			o.Clock = e.Clock
		}
	}}
	e.Rig = rig.Start(t, p.yaml(), options)
	e.clock.real = e.Clock.Now
	if nodes > 1 {
		options.Twin = e.Rig
		e.twin = rig.Start(t, p.yaml(), options)
	}
	e.crm = &crm{say: e.say, now: e.Clock.Now, late: p.lateAcks, random: rand.New(rand.NewPCG(random.Uint64(), 0)), kept: map[place]rig.Record{}}
	e.Receiver.Script(e.crm.answer)
	for tenant := range e.rows {
		e.rows[tenant] = [...]map[int]entity{{}, {}}
		for id := range 4 {
			e.put(tenant, accounts, id+tenant, 0)
			e.put(tenant, contacts, id+tenant, id+tenant)
		}
	}
	return e
}

func (e *estate) say(format string, args ...any) { _, _ = fmt.Fprintf(&e.steps, format+"\n", args...) }

func (e *estate) chance(percent int) bool { return e.random.IntN(100) < percent }

func (e *estate) next() int { e.serial++; return e.serial }

func (e *estate) write(tenant, object, id int, row entity, gone bool) {
	at := e.clock.now()
	if e.chance(15) {
		at = at.AddDate(74, 0, 0)
	}
	text := fmt.Sprintf(`{"id": %d, "name": %q, "account": %d, "gone": %t, "changed": %s}`, id, row.Name, row.Account, gone, e.cursor.stamp(at))
	e.say("  put into %s %s", objects[object], text)
	e.Table(owner{tenant: tenant}.table(object)).Put(text)
}

func (e *estate) put(tenant, object, id, account int) {
	row := entity{Name: fmt.Sprintf("t%d %s", tenant, pick(e.random, "a", "b", "c")), Account: account}
	e.rows[tenant][object][id] = row
	e.write(tenant, object, id, row, false)
}

// remove flags a row where a cursor could not see it go.
func (e *estate) remove(object, id int) {
	row := e.rows[e.tenant][object][id]
	delete(e.rows[e.tenant][object], id)
	if e.cursor != noCursor {
		e.write(e.tenant, object, id, row, true)
		return
	}
	e.say("  delete from %s %d", objects[object], id)
	e.Table(e.table(object)).Delete(id)
}

// editRows keeps the source's own foreign keys.
func (e *estate) editRows() {
	for range 1 + e.random.IntN(4) {
		id := e.random.IntN(rowCount)
		_, isContact := e.rows[e.tenant][contacts][id]
		switch roll := e.random.IntN(100); {
		case roll < 15:
			e.removeAccount()
		case roll < 30 && isContact:
			e.remove(contacts, id)
		case roll < 65:
			e.put(e.tenant, contacts, id, pick(e.random, e.ids(accounts)...))
		default:
			e.put(e.tenant, accounts, id, 0)
		}
	}
}

func (e *estate) ids(object int) []int { return slices.Sorted(maps.Keys(e.rows[e.tenant][object])) }

// removeAccount removes any but the last, and its contacts or gives them another.
func (e *estate) removeAccount() {
	ids := e.ids(accounts)
	if len(ids) == 1 {
		return
	}
	gone := pick(e.random, ids...)
	others := slices.DeleteFunc(ids, func(id int) bool { return id == gone })
	for _, id := range e.ids(contacts) {
		if belongs := e.rows[e.tenant][contacts][id].Account == gone; belongs && e.chance(70) {
			e.remove(contacts, id)
		} else if belongs {
			e.put(e.tenant, contacts, id, pick(e.random, others...))
		}
	}
	e.remove(accounts, gone)
}

// configure gives the first node a changed config.
func (e *estate) configure(change func(*plot)) {
	before := e.plot
	if change(&e.plot); e.plot == before {
		return
	}
	e.say("  configure %+v", e.plot)
	e.Reload(e.yaml())
	e.Clock.Advance(time.Second) // A new ledger's versions follow from the time.
}

// agree gives the second node the first one's config.
func (e *estate) agree() {
	if e.twin != nil && e.twinHas != e.plot {
		e.say("  the second node reloads")
		e.twin.Reload(e.yaml())
		e.twinHas = e.plot
		e.settle()
	}
}

// settle lets the second node look first, so that it fires what it can.
func (e *estate) settle() {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for busy := true; busy; {
		for _, node := range []*rig.Rig{e.twin, e.Rig} {
			if node == nil {
				continue
			}
			if err := node.Engine.Settle(ctx); !errors.Is(err, errInjected) {
				must(e.t, err)
			}
		}
		must(e.t, e.Control.View(ctx, func(tx *control.Tx) error {
			busy = len(tx.Running()) > 0 || slices.ContainsFunc(tx.ActiveRuns(), func(r control.Active) bool { return e.has(r) && e.twinHas == e.plot })
			return nil
		}))
	}
}

func (e *estate) has(r control.Active) bool {
	return slices.ContainsFunc(e.present(), func(n naming) bool { return n.dataset == r.Subject || n.stream == r.Subject })
}

// present lists the names in the config, parents first.
func (e *estate) present() []naming {
	if e.dropped {
		return e.names[:contacts]
	}
	return e.names[:]
}

func (e *estate) extract(options run.ExtractOptions, names ...naming) {
	var datasets []string
	for _, n := range names {
		datasets = append(datasets, n.dataset)
	}
	e.say("  extract %v %+v", datasets, options)
	_, err := e.Engine.Extract(context.Background(), datasets, options)
	must(e.t, err)
	e.settle()
}

func (e *estate) load(stream string, options run.LoadOptions) {
	e.say("  load %s %+v", stream, options)
	_, err := e.Engine.Load(context.Background(), stream, options)
	if _, refused := errors.AsType[*run.Refusal](err); !refused {
		must(e.t, err)
	}
	e.settle()
}

func (e *estate) wait(d time.Duration) {
	e.say("  wait %s", d)
	e.Clock.Advance(d)
	e.settle()
	e.crm.postAcks()
	e.settle()
}
