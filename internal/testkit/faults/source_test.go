package faults

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/waybill/waybill/internal/testkit/rig"
)

// row is one of the source's. There are few rows and few values, so that a
// record often goes back to what it was.
type row struct {
	ID int `json:"id"`
	// Name breaks the record_schema if it is empty.
	Name string `json:"name"`
	Plan string `json:"plan"`
	// Note is never mapped.
	Note      string    `json:"note"`
	Archived  bool      `json:"archived"`
	UpdatedAt time.Time `json:"updated_at"`
}

const rowCount = 6

// settings are the config, with a model of what it makes of a row.
type settings struct {
	batch, serve, cursor, split, ackTimeout, autoReset bool
	concurrency, batchSize                             int

	mapping, body, filter int
	maxFailed             int
	timeout               time.Duration
}

func randomSettings(random *rand.Rand, batch bool) settings {
	chance := func(percent int) bool { return random.IntN(100) < percent }
	s := plainSettings(batch)
	s.serve, s.cursor, s.autoReset = chance(75), chance(50), chance(25)
	s.split, s.ackTimeout = batch && chance(50), batch && s.serve && chance(50)
	s.concurrency, s.batchSize = pick(random, 1, 1, 3), pick(random, 1, 2, 4, 10)
	return s
}

func plainSettings(batch bool) settings {
	return settings{batch: batch, serve: true, concurrency: 1, batchSize: 2, maxFailed: 100, timeout: time.Minute}
}

const ackTimeout = 15 * time.Minute

var (
	mappings = []string{`{id: id, name: name}`, `{id: id, name: name, plan: plan}`, `{id: id, name: {expr: 'upper(name)'}}`}
	bodies   = []string{``, `{"user":{{.Record.AsJson}}}`, `{"called":{{json .Record.name}}}`}
	filters  = []string{``, `plan != "free"`, `name != "b"`}
)

func (s settings) yaml() string {
	c := rig.Simple{
		Batch:       s.batch,
		Request:     `uri: "${RECEIVER}"`,
		Dataset:     "detect_deletes: true, is_deleted_column: archived",
		Destination: fmt.Sprintf("timeout: %s, max_concurrency: %d, record_schema: {properties: {name: {minLength: 1}}}", s.timeout, s.concurrency),
		Stream:      fmt.Sprintf("mappings: %s, max_failed_records: %d, auto_reset: %t", mappings[s.mapping], s.maxFailed, s.autoReset),
		More:        rig.Oncall,
	}
	if s.cursor {
		c.Dataset += ", last_modified_column: updated_at"
	}
	if s.batch {
		c.Destination += fmt.Sprintf(", max_size_per_batch: %d, split_on_reject: %t", s.batchSize, s.split)
	}
	if s.batchSize == 10 { // Room for about three records, so that the budget ends batches and windows.
		c.More += "server: {load_buffer: 2KB}\n"
	}
	if s.ackTimeout {
		c.Destination += ", ack_timeout: " + ackTimeout.String()
	}
	if s.body > 0 {
		c.Request += ", body: '" + bodies[s.body] + "'"
	}
	if s.filter > 0 {
		c.Stream += ", filter: '" + filters[s.filter] + "'"
	}
	return c.YAML()
}

// want returns what the receiver should hold of a row, or "" for nothing.
func (s settings) want(r *row) string {
	if r == nil || r.Archived || s.filter == 1 && r.Plan == "free" || s.filter == 2 && r.Name == "b" {
		return ""
	}
	name, plan := r.Name, ""
	switch s.mapping {
	case 1:
		plan = fmt.Sprintf(`,"plan":%q`, r.Plan)
	case 2:
		name = strings.ToUpper(name)
	}
	record := fmt.Sprintf(`{"id":%d,"name":%q%s}`, r.ID, name, plan)
	return []string{record, `{"user":` + record + `}`, fmt.Sprintf(`{"called":%q}`, name)}[s.body]
}
