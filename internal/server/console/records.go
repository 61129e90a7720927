package console

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/waybill/waybill/internal/run"
)

type recordRow struct {
	run.Record
	Stream string
}

type recordsView struct {
	Streams            []string
	Stream, ID, Status string
	Tabs               []tab
	Records            []recordRow
	Pager              pager
	// Missing says why a search found nothing.
	Missing string
}

// records explains an ID in one stream or finds it in all; with no ID it lists
// a stream's records. A list may read the whole dataset, so it is not live.
func (c *console) records(r *http.Request) (p page, err error) {
	v := recordsView{
		Streams: slices.Sorted(maps.Keys(c.api.Engine.Config().Streams)),
		Stream:  r.FormValue("stream"), ID: r.FormValue("id"), Status: r.FormValue("status"),
	}
	if len(v.Streams) == 1 && v.Stream == "" {
		v.Stream = v.Streams[0]
	}
	switch {
	case v.ID != "" && v.Stream != "":
		var record run.Record
		if record, err = c.explain(r.Context(), v.Stream, v.ID); err == nil {
			return page{Template: "record", Title: "Record " + run.Excerpt(record.ID, 60), Section: "records", Refresh: pace(false), View: recordRow{record, v.Stream}}, nil
		} else if isNotFound(err) {
			v.Missing, err = c.api.Engine.Config().Redact(err.Error()), nil
		}
	case v.ID != "":
		err = c.findEverywhere(r, &v)
	case v.Stream != "":
		err = c.listRecords(r, &v)
	}
	return page{Template: "records", Title: "Records", Section: "records", View: v}, err
}

// explain forgives the spaces that come with a pasted ID.
func (c *console) explain(ctx context.Context, stream, id string) (run.Record, error) {
	record, err := c.api.Engine.Explain(ctx, stream, id)
	if trimmed := strings.TrimSpace(id); isNotFound(err) && trimmed != id && trimmed != "" {
		return c.api.Engine.Explain(ctx, stream, trimmed)
	}
	return record, err
}

func (c *console) findEverywhere(r *http.Request, v *recordsView) error {
	after := r.FormValue("after")
	v.Pager = afterPager(r)
	for _, stream := range v.Streams {
		if stream <= after {
			continue
		}
		record, err := c.explain(r.Context(), stream, v.ID)
		switch {
		case isNotFound(err):
		case err != nil:
			return err
		case len(v.Records) == pageSize:
			v.Pager.Next = relink(r, "after", v.Records[pageSize-1].Stream)
			return nil
		default:
			v.Records = append(v.Records, recordRow{record, stream})
		}
	}
	if len(v.Records) == 0 {
		v.Missing = "no stream has a record with this ID. Choose one stream to learn whether its row failed to be read"
	}
	return nil
}

func (c *console) listRecords(r *http.Request, v *recordsView) error {
	records, more, err := c.api.Engine.Records(r.Context(), v.Stream, run.RecordStatus(v.Status), r.FormValue("after"), pageSize)
	for _, record := range records {
		v.Records = append(v.Records, recordRow{record, v.Stream})
	}
	v.Tabs = tabs(r, "status", v.Status, "", "All", "owed", "Owed", "rejected", "Rejected", "awaiting_ack", "Awaiting ack", "delivered", "Delivered", "skipped", "Skipped")
	if v.Pager = afterPager(r); more {
		v.Pager.Next = relink(r, "after", records[len(records)-1].ID)
	}
	return err
}

func afterPager(r *http.Request) pager {
	p := pager{BackLabel: "First", NextLabel: "Next"}
	if r.FormValue("after") != "" {
		p.Back = relink(r, "after", "")
	}
	return p
}
