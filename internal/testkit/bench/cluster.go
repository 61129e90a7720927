//go:build linux

package main

import (
	"fmt"
	"strconv"
	"time"
)

// clusterRuns are first loads by one node, with its lake in ClickHouse and its
// control store in PostgreSQL, each followed at once by a small change.
type clusterRuns struct {
	first, floors, cursor samples
	// full reads find nothing changed. The large table has none, to save minutes.
	full samples
	// pauses are the times from the end of a first load to the start of the next run.
	pauses samples
	// storedBytes is what ClickHouse holds for each row, with its ledger entry.
	storedBytes float64
}

func (b *bench) cluster() {
	b.smallCluster = b.onCluster(b.rows, b.runs)
	b.smallCluster.reportFirst(b.rows)
	b.smallCluster.reportCursor(b.rows, "", "")
	reportFloors("Cluster: full read, nothing changed, "+short(b.rows)+" rows", b.smallCluster.full, b.smallCluster.floors)
}

// clusterScale loads the large table once, since that takes minutes.
func (b *bench) clusterScale() {
	if b.smallCluster == nil {
		b.cluster()
	}
	small, large := b.smallCluster.cursor, b.onCluster(10*b.rows, 1)
	large.reportFirst(10 * b.rows)
	ratio := large.cursor.median() / small.median()
	large.reportCursor(10*b.rows, short(b.rows)+" rows = "+small.time(), fmt.Sprintf("%.1f ×", ratio))
}

func (b *bench) onCluster(rows, runs int) *clusterRuns {
	c := new(clusterRuns)
	for n := range runs {
		b.ageChanges(rows)
		s, clickhouse := b.plain(rows), b.newClickHouse()
		s.state = fmt.Sprintf("{postgres: %q, clickhouse: %q}\nserver: {api_key: benchmarks-use-this-key}", b.newPostgres(), clickhouse)
		s.dataset += ", last_modified_column: updated_at"
		p := b.newProject(s)
		c.floors, c.first = append(c.floors, b.floor(rows)), append(c.first, p.run(rows))
		loaded := time.Now()
		cursor := p.cursorRun(rows, n)
		c.cursor, c.pauses = append(c.cursor, cursor), append(c.pauses, sample{seconds: time.Since(loaded).Seconds() - cursor.seconds})

		if rows == b.rows {
			c.full = append(c.full, p.run(0, "--full"))
		}

		// Merges that went on would slow the next floor, and so flatter the next load.
		for b.clickhouse(clickhouse, "SELECT count() FROM system.merges WHERE database = currentDatabase()") != "0" {
			time.Sleep(200 * time.Millisecond)
		}
		stored := b.clickhouse(clickhouse, "SELECT sum(bytes_on_disk) FROM system.parts WHERE database = currentDatabase() AND active")
		c.storedBytes = must(strconv.ParseFloat(stored, 64)) / float64(rows)
	}
	return c
}

// reportFirst gives the node's own memory.
func (c *clusterRuns) reportFirst(rows int) {
	ratio := c.first.median() / c.floors.median()
	report(fmt.Sprintf("Cluster: first load, %s rows, stored in %.0f bytes each", short(rows), c.storedBytes),
		c.first.time(), "F = "+c.floors.time(), fmt.Sprintf("%.1f F", ratio), c.first.memory())
}

func (c *clusterRuns) reportCursor(rows int, beside, result string) {
	report(fmt.Sprintf("Cluster: cursor read, 1,000 changed, %s rows, %s after the first load", short(rows), c.pauses.time()),
		c.cursor.time(), beside, result, c.cursor.memory())
}
