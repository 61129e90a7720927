package console

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
)

type datasetRow struct {
	run.Dataset
	Condition condition
}

type streamRow struct {
	run.Stream
	Dataset   *run.Dataset
	Condition condition
}

// datasetRows returns the named datasets, problems first.
func (c *console) datasetRows(ctx context.Context, names ...string) ([]datasetRow, error) {
	datasets, err := c.api.Engine.Datasets(ctx, names...)
	rows := make([]datasetRow, len(datasets))
	for i, d := range datasets {
		rows[i] = datasetRow{d, datasetCondition(&d)}
	}
	slices.SortFunc(rows, func(a, b datasetRow) int {
		return cmp.Or(cmp.Compare(a.Condition.severity, b.Condition.severity), cmp.Compare(a.ID, b.ID))
	})
	return rows, err
}

// streamRows returns the streams of some datasets, problems first.
func (c *console) streamRows(ctx context.Context, datasets []datasetRow) ([]streamRow, error) {
	var names []string
	var owners []*run.Dataset
	for i := range datasets {
		for _, name := range datasets[i].StreamIDs {
			names, owners = append(names, name), append(owners, &datasets[i].Dataset)
		}
	}
	streams, err := c.api.Engine.Streams(ctx, names...)
	rows := make([]streamRow, len(streams))
	for i, s := range streams {
		rows[i] = streamRow{s, owners[i], streamCondition(&s, owners[i])}
	}
	// What is merely under way keeps its place, so that healthy rows stay still.
	place := func(row streamRow) severity {
		if row.Condition.severity == working {
			return well
		}
		return row.Condition.severity
	}
	slices.SortFunc(rows, func(a, b streamRow) int { return cmp.Or(cmp.Compare(place(a), place(b)), cmp.Compare(a.ID, b.ID)) })
	return rows, err
}

// A tally counts the streams of one kind, and is the filter that shows them.
type tally struct {
	tab
	Tone, Note string
	Count      int64
}

// kinds may overlap: a broken stream usually owes records too.
var kinds = []struct {
	name, label, tone, note string
	has                     func(*streamRow) bool
}{
	{"broken", "Broken", "bad", "streams stopped or failing", func(s *streamRow) bool { return s.Condition.severity <= failing }},
	{"late", "Late", "warn", "streams behind schedule", func(s *streamRow) bool { return s.IsEnabled && s.Dataset.IsLate }},
	{"owed", "Owed", "info", "streams with records to send", func(s *streamRow) bool { return s.IsEnabled && s.Owed > 0 }},
	{"paused", "Paused", "idle", "streams held by an operator", func(s *streamRow) bool { return s.IsPaused }},
}

type overviewView struct {
	Total, Troubled, Owed, Dead int64
	// Tone is that of the worst stream that needs attention, if any does.
	Tone    string
	NoRuns  bool
	Tallies []tally
	// Orphans are datasets in trouble that have no stream to show it.
	Orphans     []datasetRow
	Chart       chart
	Query, Show string
	Streams     []streamRow
	Pager       pager
}

func (c *console) overview(r *http.Request) (page, error) {
	datasets, err := c.datasetRows(r.Context(), slices.Sorted(maps.Keys(c.api.Engine.Config().Datasets))...)
	if err != nil {
		return page{}, err
	}
	streams, err := c.streamRows(r.Context(), datasets)
	if err != nil {
		return page{}, err
	}
	v := overviewView{Total: int64(len(streams)), NoRuns: true, Query: r.FormValue("q"), Show: r.FormValue("show")}
	for _, d := range datasets {
		v.NoRuns = v.NoRuns && d.LastRun == nil
		if len(d.StreamIDs) == 0 && d.Condition.severity <= troubled {
			v.Orphans = append(v.Orphans, d)
		}
	}
	for _, s := range streams {
		if s.IsEnabled {
			v.Owed += s.Owed
		}
		if s.Condition.severity <= troubled {
			v.Troubled, v.Tone = v.Troubled+1, cmp.Or(v.Tone, s.Condition.Tone)
		}
	}
	shown := streams
	for _, kind := range kinds {
		members := slices.DeleteFunc(slices.Clone(streams), func(s streamRow) bool { return !kind.has(&s) })
		t := tally{tab{kind.label, relink(r, "show", kind.name, "page", ""), v.Show == kind.name}, kind.tone, kind.note, int64(len(members))}
		if t.Current {
			shown, t.Link = members, relink(r, "show", "", "page", "")
		}
		v.Tallies = append(v.Tallies, t)
	}
	v.Streams, v.Pager = cut(r, slices.DeleteFunc(slices.Clone(shown), func(s streamRow) bool {
		return !matches(v.Query, s.ID, s.DatasetID, s.DestinationID, s.ProviderID)
	}))
	err = c.view(r.Context(), func(tx *control.Tx) {
		v.Chart = c.chart(tx, r, "")
		for _, undelivered := range tx.Undelivered("") {
			if undelivered.Status == control.Dead {
				v.Dead += undelivered.Count
			}
		}
	})
	return page{Template: "overview", Title: "Overview", Section: "overview", Refresh: pace(false), View: v}, err
}

// matches reports whether each word of a query is in one of the names.
func matches(query string, names ...string) bool {
	text := strings.ToLower(strings.Join(names, " "))
	return !slices.ContainsFunc(strings.Fields(strings.ToLower(query)), func(word string) bool { return !strings.Contains(text, word) })
}

func (c *console) datasets(r *http.Request) (page, error) {
	rows, err := c.datasetRows(r.Context(), slices.Sorted(maps.Keys(c.api.Engine.Config().Datasets))...)
	v := struct {
		Query    string
		Datasets []datasetRow
		Pager    pager
	}{Query: r.FormValue("q")}
	v.Datasets, v.Pager = cut(r, slices.DeleteFunc(rows, func(d datasetRow) bool { return !matches(v.Query, d.ID, d.SourceID, d.ProviderID) }))
	return page{Template: "datasets", Title: "Datasets", Section: "datasets", Refresh: pace(false), View: v}, err
}
