//go:build linux

package main

import "fmt"

func (b *bench) cluster() { b.onCluster(b.rows, b.runs) }

// clusterScale runs once, since it takes many minutes.
func (b *bench) clusterScale() { b.onCluster(10*b.rows, 1) }

// onCluster measures one node with its lake in ClickHouse and its control
// store in PostgreSQL. The memory is the node's own.
func (b *bench) onCluster(rows, runs int) {
	var first, cursor, floors samples
	b.ageChanges(rows)
	for n := range runs {
		s := b.plain(rows)
		s.state = fmt.Sprintf("{postgres: %q, clickhouse: %q}\nserver: {api_key: benchmarks-use-this-key}", b.newPostgres(), b.newClickHouse())
		s.dataset += ", last_modified_column: updated_at"
		p := b.newProject(s)
		floors, first = append(floors, b.floor(rows)), append(first, p.run(rows))
		cursor = append(cursor, p.run(b.change(rows, rows/1000, n)))
	}
	report("Cluster: first load, "+short(rows)+" rows", first.time(), "F = "+floors.time(), fmt.Sprintf("%.1f F", first.median()/floors.median()),
		verdict(fmt.Sprintf("≤ %d MB", memoryLimitMB), first.peakMB() <= memoryLimitMB), first.memory())
	report("Cluster: cursor read, 1,000 changed, "+short(rows)+" rows", cursor.time(), "", "", "", cursor.memory())
}
