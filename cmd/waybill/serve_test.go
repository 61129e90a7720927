package main

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waybill/waybill/internal/server/api"
	"github.com/waybill/waybill/internal/testkit/rig"
)

func TestCommandsWorkThroughAServerAndAfterIt(t *testing.T) {
	t.Parallel()
	f := newFolder(t, `
server: {listen: "127.0.0.1:0"}
sources: {drop: {vendor: files, url: .}}
datasets: {users: {source: drop, glob: users.csv, primary_key_column: id}}
`)
	f.Write("users.csv", "id,name\n1,Ada\n")
	s := f.Serve()
	f.OK("run").Says("1 new")
	var got struct{ Dataset struct{ Records int } }
	if status := s.Call(http.MethodGet, "/import/datasets/users", "", &got); status != http.StatusOK || got.Dataset.Records != 1 {
		t.Errorf("got %d and %+v, want one record", status, got)
	}
	f.Run("serve").Exits(1).Says("in use by another Waybill process")
	s.Stop().Exits(0)
	f.OK("run", "--full").Says("succeeded")
}

// served is a folder whose users.csv goes to a receiver. Dataset, destination
// and more are further keys.
type served struct{ dataset, destination, more string }

func (s served) config(receiver *rig.Receiver) string {
	return fmt.Sprintf(`
server: {listen: "127.0.0.1:0"}
sources: {drop: {vendor: files, url: .}}
datasets: {users: {source: drop, glob: users.csv, primary_key_column: id, %s}}
destinations: {crm: {request_template: {uri: %q}, signature: none, max_concurrency: 1, %s}}
streams: {out: {dataset: users, destination: crm}}
%s`, s.dataset, receiver.URL, cmp.Or(s.destination, "type: webhook_record"), s.more)
}

func (s served) start(t *testing.T) (*folder, *rig.Receiver) {
	t.Parallel()
	receiver := rig.NewReceiver(t)
	f := newFolder(t, s.config(receiver))
	f.Write("users.csv", "id,name\n1,Ada\n2,Bob\n3,Cy\n")
	return f, receiver
}

func fetch[T any](s *server, path string) (data T) {
	s.t.Helper()
	if status := s.Call(http.MethodGet, path, "", &data); status != http.StatusOK {
		s.t.Fatalf("GET %s: %d", path, status)
	}
	return data
}

func requireSent(t *testing.T, receiver *rig.Receiver, ids ...string) {
	t.Helper()
	if got := slices.Sorted(slices.Values(rig.IDs(receiver.Take()))); !slices.Equal(got, ids) {
		t.Fatalf("the receiver got %q, want %q", got, ids)
	}
}

func TestABreakerOutlivesTheServerUntilItIsReset(t *testing.T) {
	oncall := rig.NewReceiver(t)
	f, receiver := served{
		dataset: `schedule: "@every 1s"`,
		more:    fmt.Sprintf("alerts: {oncall: {url: %q, signature: none, events: [stream.circuit_broken]}}", oncall.URL),
	}.start(t)
	receiver.Script(func(request *rig.Request) rig.Reply {
		if request.Has("2") {
			return rig.Reply{Status: http.StatusInternalServerError, Body: "out of disk"}
		}
		return rig.Reply{}
	})
	s := f.Serve()
	s.Until("the alert arrives", func() bool { return len(oncall.Requests()) > 0 })
	if alert := string(oncall.Requests()[0].Body); !strings.Contains(alert, "out of disk") || !strings.Contains(alert, "waybill reset out") {
		t.Errorf("the alert does not say why, and how to resume: %s", alert)
	}
	requireSent(t, receiver, "1", "2")

	loads := len(fetch[api.Loads](s, "/import/loads").Loads)
	f.Write("users.csv", "id,name\n1,Ada\n2,Bob\n3,Cy\n4,Di\n")
	s.Until("a scheduled extract has read the new row", func() bool {
		dataset := fetch[api.OneDataset](s, "/import/datasets/users").Dataset
		return dataset.Records == 4 && dataset.ActiveRun == nil
	})
	if now := len(fetch[api.Loads](s, "/import/loads").Loads); now != loads {
		t.Errorf("%d loads came while the breaker was set", now-loads)
	}
	if status := s.Call(http.MethodPost, "/import/streams/out/load", "", nil); status != http.StatusConflict {
		t.Errorf("a manual load got %d, want 409", status)
	}

	s.Kill()
	receiver.Always(rig.Reply{})
	s = f.Serve()
	if stream := fetch[api.OneStream](s, "/import/streams/out").Stream; !stream.IsCircuitBroken || stream.Owed != 3 {
		t.Fatalf("after the restart: %+v, want the breaker set and 3 owed", stream)
	}
	requireSent(t, receiver)
	if status := s.Call(http.MethodPatch, "/import/streams/out", `{"stream": {"is_circuit_broken": false}}`, nil); status != http.StatusOK {
		t.Fatalf("the reset got %d", status)
	}
	s.Until("a load succeeds", func() bool { return len(fetch[api.Loads](s, "/import/loads?status=succeeded").Loads) > 0 })
	s.Stop().Exits(0)
	requireSent(t, receiver, "2", "3", "4")
}

func TestSIGHUPReloadsAGoodConfigAndCommandsSeeIt(t *testing.T) {
	f, receiver := served{}.start(t)
	s := f.Serve()
	f.OK("run")
	requireSent(t, receiver, "1", "2", "3")
	f.OK("plan", "--json").Says(`"records_new": 0`, `"error": null`)

	good := strings.Replace(served{}.config(receiver), "destination: crm}", "destination: crm, mappings: {who: name}}", 1)
	for bad, cause := range map[string]string{
		strings.Replace(good, "mappings", "mapings", 1): "mapings",
		strings.Replace(good, ":0", ":1", 1):            "cannot change while the server runs",
	} {
		f.Write("waybill.yaml", bad)
		s.Signal(syscall.SIGHUP)
		s.UntilLogged(cause)
		if stream := fetch[api.OneStream](s, "/import/streams/out").Stream; stream.Owed != 0 {
			t.Fatalf("a refused config made %d records owed", stream.Owed)
		}
	}
	f.Write("waybill.yaml", good)
	s.Signal(syscall.SIGHUP)
	s.UntilLogged("the config was reloaded")
	f.OK("pause", "out")
	f.Run("load", "out").Exits(1).Says("paused")
	f.OK("resume", "out")
	f.OK("load", "out")
	f.OK("explain", "out", "1").Says("delivered", "Ada")
	if got := receiver.Live("out")["1"]; got != `{"who":"Ada"}` {
		t.Errorf("the receiver holds %s", got)
	}
}

func TestSIGTERMLetsALoadFinish(t *testing.T) {
	f, receiver := served{}.start(t)
	answer := make(chan struct{})
	receiver.Always(rig.Reply{Wait: answer})
	s := f.Serve()
	s.Call(http.MethodPost, "/import/datasets/users/extract", "", nil)
	s.Until("a request is in flight", func() bool { return len(receiver.Requests()) > 0 })
	s.Signal(syscall.SIGTERM)
	s.Until("it is no longer ready", func() bool { return s.Call(http.MethodGet, "/readyz", "", nil) == http.StatusServiceUnavailable })
	close(answer)
	s.Wait().Exits(0)
	requireSent(t, receiver, "1", "2", "3")
	f.OK("run")
	requireSent(t, receiver)
}

func TestAServerThatWasKilledInALoadCarriesOnUnaided(t *testing.T) {
	f, receiver := served{}.start(t)
	receiver.Always(rig.Reply{Wait: make(chan struct{})})
	s := f.Serve()
	s.Call(http.MethodPost, "/import/datasets/users/extract", "", nil)
	s.Until("a request is in flight", func() bool { return len(receiver.Requests()) > 0 })
	s.Kill()
	receiver.Always(rig.Reply{})
	cut := receiver.Take()[0]

	s = f.Serve()
	s.Until("a load succeeds", func() bool { return len(fetch[api.Loads](s, "/import/loads?status=succeeded").Loads) > 0 })
	if again := receiver.Requests()[1]; again.Header.Get("Idempotency-Key") != cut.Header.Get("Idempotency-Key") {
		t.Errorf("the request was repeated under another key:\n%v\n%v", cut.Header, again.Header)
	}
	requireSent(t, receiver, "1", "2", "3")
	if events := fetch[api.Events](s, "/events?type=load.failed").Events; len(events) != 1 || events[0].Data.ErrorCode != "interrupted" {
		t.Errorf("got %+v, want one interrupted load", events)
	}
}

func TestBatchFilesAreServedUnderASignedLink(t *testing.T) {
	f, receiver := served{destination: "type: webhook_batch, format: jsonl"}.start(t)
	f.Run("run").Exits(1).Says("waybill serve")
	f.Serve()
	f.OK("run")
	download := func(link string) (int, string) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, link, nil)
		must(t, err)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		must(t, err)
		return response.StatusCode, string(body)
	}
	link := receiver.Requests()[0].PresignedURL
	if status, file := download(link); status != http.StatusOK || strings.Count(file, "\n") != 3 || !strings.Contains(file, `"data":{"id":"3","name":"Cy"}`) {
		t.Errorf("the link gave %d: %s", status, file)
	}
	unsigned, _, _ := strings.Cut(link, "?")
	for _, wrong := range []string{unsigned, link[:len(link)-1]} {
		if status, body := download(wrong); status == http.StatusOK || strings.Contains(body, "Ada") {
			t.Errorf("%s gave %d: %s", wrong, status, body)
		}
	}
}

func TestARowThatItsEscapesMakeTooLargeSaysSo(t *testing.T) {
	f, receiver := served{}.start(t)
	f.Write("users.csv", "id,name\n1,Ada\n2,Bob\n3,"+strings.Repeat("\x01", 6<<20)+"\n")
	f.Run("run", "--json").Exits(1).Says("record_too_large")
	requireSent(t, receiver, "1", "2")
}
