//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// destinations sends one dataset to fifty at once.
func (b *bench) destinations() {
	const many = 50
	rows := b.rows / 50
	for _, to := range []struct{ work, kind, path, columns string }{
		{"in batches", "webhook_batch", "/batch", "*"},
		{"in batches, with 4 KB more in each row", "webhook_batch", "/batch", "*, repeat(md5(email), 128) AS filler"},
		{"by record", "webhook_record", "/record", "*"},
	} {
		var destinations, streams strings.Builder
		for n := range many {
			fmt.Fprintf(&destinations, "\n  to%d: {type: %s, secret: %s, request_template: {uri: %s%s}}", n, to.kind, secret, b.receiver.URL, to.path)
			fmt.Fprintf(&streams, "\n  out%d: {dataset: users, destination: to%[1]d}", n)
		}
		p := b.projectOf(fmt.Sprintf("sources: {from: {%s}}\ndatasets: {users: {source: from, primary_key_column: id, sql: 'SELECT %s FROM users LIMIT %d'}}\ndestinations:%s\nstreams:%s",
			b.plain(b.rows).source, to.columns, rows, &destinations, &streams))
		run := samples{p.run(many * rows)}
		p.remove()
		report(fmt.Sprintf("%s rows to each of %d destinations, %s", short(rows), many, to.work), run.time(), "", "", run.memory())
	}
}

// starter compares the config that init writes with the same without its secret.
func (b *bench) starter() {
	rows := b.rows / 50
	p := b.projectOf("")
	defer p.remove()
	config := filepath.Join(p.dir, "waybill.yaml")
	check(os.Remove(config))
	b.psql(b.users(b.rows), fmt.Sprintf(`\copy (SELECT * FROM users LIMIT %d) TO '%s' CSV HEADER`, rows, filepath.Join(p.dir, "users.csv")))
	timed(p.command("init", filepath.Join(p.dir, "users.csv"), b.receiver.URL+"/record"))
	signed := samples{p.run(rows)}

	check(os.RemoveAll(filepath.Join(p.dir, ".waybill")))
	check(os.WriteFile(config, bytes.Replace(must(os.ReadFile(config)), []byte(" secret:"), []byte(" # secret:"), 1), 0o600))
	byRSA := p.run(rows)
	if !strings.Contains(byRSA.printed, "signing with RSA took") {
		panic("a load that was bound by RSA did not say so")
	}
	report(fmt.Sprintf("The config that `init` writes, %s rows by record", short(rows)), fmt.Sprintf("%.0f a second", float64(rows)/signed.median()),
		fmt.Sprintf("without its secret, so by RSA = %.0f", float64(rows)/byRSA.seconds), fmt.Sprintf("%.0f ×", byRSA.seconds/signed.median()), signed.memory())
}
