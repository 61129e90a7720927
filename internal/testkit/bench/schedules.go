//go:build linux

package main

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/server/api"
	"github.com/waybill/waybill/internal/store/state"
)

// schedules serves many datasets, all due on every minute. Each has 1,000
// rows, of which a tenth change from one minute to the next.
func (b *bench) schedules() {
	const datasets, minutes = 500, 3
	address := b.newPostgres()
	b.psql(address, fmt.Sprintf("\\set rows %d\n%s\nCREATE INDEX ON users (account_id);", 1000*datasets, usersSQL))
	var defined, streams strings.Builder
	for n := range datasets {
		fmt.Fprintf(&defined, `  d%d: {source: from, primary_key_column: id, schedule: "* * * * *", sql: "SELECT *, CASE WHEN account_id %% 10 = 0 THEN now() END AS seen FROM users WHERE account_id BETWEEN %d AND %d"}`+"\n",
			n, 1000*n+1, 1000*n+1000)
		fmt.Fprintf(&streams, "  s%d: {dataset: d%[1]d, destination: to}\n", n)
	}
	p := b.projectOf(fmt.Sprintf("server: {listen: '127.0.0.1:0', api_key: %s}\nsources: {from: {vendor: postgres, url: %q}}\ndestinations: {to: {%s}}\ndatasets:\n%sstreams:\n%s",
		benchKey, address, b.plain(b.rows).destination, &defined, &streams))

	sleepUntil := func(at time.Time) {
		select {
		case <-time.After(time.Until(at)):
		case <-b.ctx.Done():
		}
	}
	start := time.Now().Add(5 * time.Second).Truncate(time.Minute).Add(time.Minute)
	sleepUntil(start.Add(-5 * time.Second))
	server := p.command("serve")
	b.receiver.records.Store(0)
	check(server.Start())
	defer func() { _ = server.Process.Kill() }()
	sleepUntil(start.Add(minutes*time.Minute - 3*time.Second))

	client := api.NewClient(state.FindServer(p.dir+"/.waybill").URL, benchKey)
	loads := must(api.List(b.ctx, client, "/import/loads?status=succeeded&page_size=1000", 0, func(page api.Loads) []run.Run { return page.Loads }))
	check(server.Process.Signal(syscall.SIGTERM))
	check(server.Wait())
	var latest time.Duration
	for _, load := range loads {
		latest = max(latest, load.EndedAt.Sub(start)%time.Minute)
	}
	if got := b.receiver.records.Load(); len(loads) == datasets*minutes && got != datasets*(1000+100*(minutes-1)) {
		panic(fmt.Errorf("every load succeeded, and the receiver got %d records", got))
	}
	report(fmt.Sprintf("%d datasets on one-minute schedules, for %d minutes", datasets, minutes), fmt.Sprintf("%d extracts and loads", len(loads)),
		fmt.Sprintf("%d due", datasets*minutes), fmt.Sprintf("all done %.0f s into the minute", latest.Seconds()), fmt.Sprintf("%.0f MB", peakMB(server)))
}
