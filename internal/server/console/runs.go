package console

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
)

const (
	runsShown = 15
	// runsGrouped bounds the runs whose failures one page reads.
	runsGrouped   = 5
	messagesShown = 5
	placesShown   = 8
)

// history is a page of a stream's or dataset's runs, and what failed in them.
type history struct {
	Runs     []run.Run
	RunPager pager
	Causes   []cause
}

func (c *console) history(r *http.Request, kind run.Kind, subject string) (history, error) {
	runs, next, err := c.api.Engine.Runs(r.Context(), control.RunFilter{Kind: kind, Subject: subject}, logPage(r, runsShown))
	if err != nil {
		return history{}, err
	}
	var failures []run.Failure
	err = c.view(r.Context(), func(tx *control.Tx) {
		unwell := slices.DeleteFunc(slices.Clone(runs), func(r run.Run) bool { return r.Status == run.Succeeded || !r.Status.Ended() })
		for _, r := range unwell[:min(len(unwell), runsGrouped)] {
			failures = append(failures, tx.Failures(r.ID)...)
		}
	})
	h := history{Runs: runs, RunPager: logPager(r, next)}
	if len(runs) > 0 {
		h.Causes = groupByCause(failures, runs[0].StreamID)
	}
	return h, err
}

// A cause is the failures that share a code and an HTTP status.
type cause struct {
	Code   string
	Status int
	Count  int64
	// Messages are the commonest; Others counts the failures with another.
	Messages []*message
	Others   int64
}

type message struct {
	Text   string
	Count  int64
	Places []place
	// More counts the places that are left out.
	More int64
}

// A place is the record, line or batch that failed.
type place struct{ Name, Link string }

func placeOf(f run.Failure, stream string) place {
	switch {
	case f.File != "":
		return place{Name: fmt.Sprintf("%s:%d", f.File, f.Line)}
	case f.RecordID != "":
		return place{f.RecordID, recordLink(stream, f.RecordID)}
	case f.BatchID != "":
		return place{Name: "batch " + f.BatchID}
	}
	return place{}
}

// groupByCause puts the commonest first. A place that failed the same way in
// several runs counts once.
func groupByCause(failures []run.Failure, stream string) []cause {
	type causeKey struct {
		code   string
		status int
	}
	type messageKey struct {
		causeKey
		text string
	}
	var causes []cause
	index, messages, seen := map[causeKey]int{}, map[messageKey]*message{}, map[messageKey]bool{}
	for _, f := range failures {
		key, at := causeKey{f.Code, f.Status}, placeOf(f, stream)
		if at.Name != "" && seen[messageKey{key, at.Name}] {
			continue
		}
		seen[messageKey{key, at.Name}] = true
		if _, ok := index[key]; !ok {
			index[key], causes = len(causes), append(causes, cause{Code: f.Code, Status: f.Status})
		}
		group, m := &causes[index[key]], messages[messageKey{key, f.Message}]
		if m == nil {
			m = &message{Text: f.Message}
			messages[messageKey{key, f.Message}], group.Messages = m, append(group.Messages, m)
		}
		group.Count, m.Count = group.Count+1, m.Count+1
		if len(m.Places) == placesShown {
			m.More++
		} else if at.Name != "" {
			m.Places = append(m.Places, at)
		}
	}
	for i := range causes {
		group := &causes[i]
		slices.SortStableFunc(group.Messages, func(a, b *message) int { return cmp.Compare(b.Count, a.Count) })
		group.Messages, group.Others = group.Messages[:min(len(group.Messages), messagesShown)], group.Count
		for _, m := range group.Messages {
			group.Others -= m.Count
		}
	}
	slices.SortStableFunc(causes, func(a, b cause) int { return cmp.Compare(b.Count, a.Count) })
	return causes
}

func runRef(r *http.Request) run.Ref {
	return run.Ref{Kind: run.Kind(r.PathValue("kind")), ID: r.PathValue("id")}
}

type failureRow struct {
	run.Failure
	Place place
}

type runView struct {
	Run      run.Run
	Causes   []cause
	Kept     int64
	Failures []failureRow
	Pager    pager
}

func (c *console) run(r *http.Request) (p page, err error) {
	var v runView
	if v.Run, err = c.api.Engine.Run(r.Context(), runRef(r), 0); err != nil {
		return p, err
	}
	var failures []run.Failure
	err = c.view(r.Context(), func(tx *control.Tx) { failures = tx.Failures(v.Run.ID) })
	v.Causes, v.Kept = groupByCause(failures, v.Run.StreamID), int64(len(failures))
	failures, v.Pager = cut(r, failures)
	for _, f := range failures {
		v.Failures = append(v.Failures, failureRow{f, placeOf(f, v.Run.StreamID)})
	}
	p = page{Template: "run", Title: words(v.Run.Kind) + " of " + v.Run.Subject(), Section: "overview", View: v}
	if v.Run.Kind == run.Extract {
		p.Section = "datasets"
	}
	if !v.Run.Status.Ended() {
		p.Refresh = pace(true)
	}
	return p, err
}
