//go:build unix

package console

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/testkit/rig"
)

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for a wrong argument.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// Each provider has a dataset and two streams, whose last runs are copies of real ones.
func BenchmarkTenThousandProviders(b *testing.B) {
	const providers = 10_000
	var sources, datasets, streams strings.Builder
	for i := range providers {
		fmt.Fprintf(&sources, "  p%d: {vendor: sqlite, url: app.db}\n", i)
		fmt.Fprintf(&datasets, "  d%d: {source: p%[1]d, table: users, primary_key_column: id, schedule: '@hourly'}\n", i)
		fmt.Fprintf(&streams, "  a%d: {dataset: d%[1]d, destination: hook, mappings: {id: id, label: name}}\n  b%[1]d: {dataset: d%[1]d, destination: hook}\n", i)
	}
	s := start(b, rig.Simple{}.YAML(), rig.Options{})
	for section, text := range map[string]*strings.Builder{"sources": &sources, "datasets": &datasets, "streams": &streams} {
		if err := os.WriteFile(filepath.Join(s.Dir, section+".yaml"), []byte(section+":\n"+text.String()), 0o600); err != nil {
			b.Fatal(err)
		}
	}
	s.Reload(rig.Simple{}.YAML())
	s.signIn()
	s.Table("users").Fill(1, 10, "a")
	s.Sync("d0")
	err := s.Control.Update(b.Context(), func(tx *control.Tx) error {
		dataset, stream := tx.Subject(run.Extract, "d0"), tx.Subject(run.Load, "a0")
		for i := range providers {
			for prefix, subject := range map[string]control.Subject{"d": *dataset, "a": *stream, "b": *stream} {
				subject.Name = fmt.Sprint(prefix, i)
				tx.PutSubject(&subject)
			}
		}
		return nil
	})
	if err != nil {
		b.Fatal(err)
	}
	s.shows(Root, "1–50 of 20,001")
	for _, path := range []string{Root, "/metrics", "/import/status?provider_id=p7"} {
		b.Run(strings.Trim(path, "/"), func(b *testing.B) {
			started := cpuTime()
			for b.Loop() {
				if got := s.do(path, nil, "X-API-KEY", rig.APIKey); got.status != http.StatusOK {
					b.Fatal(got.body)
				}
			}
			b.ReportMetric(float64((cpuTime()-started).Milliseconds())/float64(b.N), "cpu-ms/op")
		})
	}
}
