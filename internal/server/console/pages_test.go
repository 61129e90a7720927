package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/testkit/rig"
)

func TestEmptyStatesSayWhatToDo(t *testing.T) {
	s := start(t, rig.Simple{}.YAML(), rig.Options{})
	s.signIn()
	s.shows(Root, "Ready for the first run", "press Run now", "Not run yet")
	s.shows("/console/streams/out", "No runs yet", "Run now")
	s.shows("/console/records", "No records yet. Run the dataset")
	s.shows("/console/records?id=7", "no extract has read a row with that key")
	s.shows("/console/events", "No events yet", "Run now")
	s.shows("/console/deliveries", "under alerts in the config")
	s.Reload("datasets:\n  users: {source: app, table: users, primary_key_column: id}\n")
	s.shows(Root, "No streams yet", "waybill init")
	s.shows("/console/datasets/users", "Add a stream with dataset: users")
}

// manyStreams has the streams s000 and up, ten to a dataset.
func manyStreams(n int) string {
	datasets, streams := "datasets:\n", "streams:\n"
	for i := range n {
		if i%10 == 0 {
			datasets += fmt.Sprintf("  d%d: {source: app, table: users, primary_key_column: id}\n", i/10)
		}
		streams += fmt.Sprintf("  s%03d: {dataset: d%d, destination: hook}\n", i, i/10)
	}
	return datasets + streams + "destinations:\n  hook: {type: webhook_batch, signature: none, request_template: {uri: '${RECEIVER}'}}\n"
}

func TestOverviewPutsProblemsFirst(t *testing.T) {
	s := start(t, manyStreams(120), rig.Options{})
	s.signIn()
	s.Table("users").Fill(1, 3, "a")
	s.Receiver.Script(func(r *rig.Request) rig.Reply {
		return map[string]rig.Reply{"s117": {Status: 500, Body: "disk full"}}[r.Stream]
	})
	s.press("/console/streams/s112/pause")
	s.Sync("d11")
	s.shows(Root, "1 of 120 streams needs attention", "6 records are owed", "1 Broken", "0 Late", "2 Owed", "1 Paused", "24 delivered",
		"Broken s117", "disk full", "Paused s112", "Not run yet s000", "1–50 of 120")
	s.shows(Root+"?page=99", "Up to date s119", "101–120 of 120")
	for query, want := range map[string]int{"show=broken": 1, "show=owed": 2, "show=late": 0, "q=D11+hook": 10, "q=s112&show=owed": 1, "q=nothing": 0, "page=x": 50} {
		if got := strings.Count(s.do(Root+"?"+query, nil).body, `<tr id="stream-`); got != want {
			t.Errorf("%s: %d rows, want %d", query, got, want)
		}
	}
}

func TestAStreamShowsItsDatasetsTrouble(t *testing.T) {
	s := start(t, rig.Simple{Dataset: "schedule: '@hourly'"}.YAML(), rig.Options{})
	s.signIn()
	s.Table("users").Fill(1, 1, "a")
	s.Sync("users")
	s.shows(Root, "No stream needs attention", "Up to date out")
	s.Clock.Advance(3 * time.Hour)
	s.shows(Root, "0 Broken", "1 Late", "Late out")
	s.Table("users").OnRow(func(context.Context, int) error { return errors.New("connection lost") })
	s.Sync("users")
	s.shows(Root, "1 Broken", "Extract failed out", "connection lost")
	s.shows("/console/datasets/users", "The last extract failed", "connection lost", "the source")
}

func TestRecordsKeepEveryDigitAndCharacter(t *testing.T) {
	s := start(t, rig.Simple{}.YAML(), rig.Options{})
	s.signIn()
	ids := []string{"..", "a/b?c#d&e=%2F+", "two\nlines", " padded "}
	for _, id := range ids {
		s.Table("users").Put(fmt.Sprintf(`{"id": %q, "n": 12345678901234567890.123456789, "deep": {"n": [9007199254740993]}}`, id))
	}
	s.Sync("users")
	for _, id := range ids {
		s.Receiver.Take()
		s.shows(recordLink("out", id), "Delivered", "Source row", "9007199254740993", "12345678901234567890.123456789", "Mapped record", "12345678901234567890.123456789", "HTTP 200 OK")
		s.shows(s.press(link("/console/streams/out/resend-record", "id", id)), "send the record again")
		if s.Settle(); !slices.Equal(rig.IDs(s.Receiver.Take()), []string{id}) {
			t.Errorf("%q was not the one record resent", id)
		}
	}
	s.shows(recordLink("out", " .. "), "Source row")
}

func TestRecordsAreListedAndFoundAcrossStreams(t *testing.T) {
	s := start(t, manyStreams(2), rig.Options{})
	s.signIn()
	s.Table("users").Fill(101, 160, "a")
	s.press("/console/streams/s001/pause")
	s.Sync("d0")
	s.shows("/console/records?id=160", "Delivered s000", "Owed s001")
	s.shows("/console/records?id=99", "No stream has a record")
	s.shows("/console/records?stream=s000&status=owed", "No record of this stream has that status")
	if body := s.do("/console/records?stream=s001&status=owed", nil).body; !strings.Contains(body, "after=150&amp;status=owed") {
		t.Errorf("no link to the next page in %s", body)
	}
	if text := s.shows("/console/records?stream=s001&status=owed&after=150", "Owed 151", "Owed 160", "First"); strings.Contains(text, "Owed 150") {
		t.Error("the second page repeats the first")
	}
}

func TestErrorsAreGroupedByCause(t *testing.T) {
	s := start(t, rig.Simple{}.YAML(), rig.Options{})
	s.signIn()
	s.Table("users").Fill(1, 13, "a")
	s.Receiver.Script(func(r *rig.Request) rig.Reply {
		switch {
		case r.Has("1"):
			return rig.Reply{Status: 400, Body: "no name"}
		case r.Has("2"):
			return rig.Reply{Status: 422, Body: "too young"}
		}
		return rig.Reply{Status: 422, Body: "no email"}
	})
	s.Sync("users")
	s.press("/console/streams/out/resend-rejected")
	s.Settle()
	if got := len(s.Receiver.Requests()); got != 26 {
		t.Fatalf("%d requests, want each of 13 records twice", got)
	}
	grouped := []string{"Unprocessable HTTP 422 Unprocessable Entity 12", "no email 11 ×", "and 3 more", "too young 1 × 2", "Bad request HTTP 400 Bad Request 1", "no name"}
	s.shows("/console/streams/out", grouped...)
	s.shows(runLink(run.Load, s.Runs(run.Load)[0].ID), append(grouped, "Each failure")...)
}

func TestARefusedActionSaysWhy(t *testing.T) {
	s := start(t, rig.Simple{}.YAML(), rig.Options{})
	s.signIn()
	s.press("/console/streams/out/pause")
	if got := s.do("/console/streams/out/load", url.Values{"token": {s.token}}); got.status != http.StatusConflict || !strings.Contains(got.text(), `Stream "out" is paused`) {
		t.Errorf("%d %s", got.status, got.text())
	}
}

func TestChartScalesEachSideAndIgnoresTheFuture(t *testing.T) {
	c := spans[1].draw(rig.Epoch, []control.Throughput{{Period: 0, Loaded: 1, Errored: 30}, {Period: 5}, {Period: 47, Loaded: 1_500_000}, {Period: 48, Loaded: 7}})
	if c.Delivered != 1_500_001 || c.Failed != 30 || c.Top != 2_000_000 || c.Bottom != 30 || len(c.Bars) != 2 {
		t.Fatalf("%+v", c)
	}
	first, last := c.Bars[0], c.Bars[1]
	if first.Up != leastHeight || first.Down != lowerHeight || first.When != "5 Jan 00:30" || last.Up != upperHeight*3/4 || last.Down != 0 || last.When != "6 Jan 00:00" {
		t.Errorf("%+v", c.Bars)
	}
}
