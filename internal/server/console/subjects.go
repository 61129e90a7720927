package console

import (
	"context"
	"net/http"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
)

type streamView struct {
	streamRow
	history
	// DestinationType and Target are empty if a reload has just removed them.
	DestinationType, Target string
	Chart                   chart
}

// CanLoad reports whether the engine would take a load now.
func (s streamRow) CanLoad() bool { return s.IsEnabled && !s.IsPaused && !s.IsCircuitBroken }

func (c *console) streamRow(ctx context.Context, name string) (streamRow, error) {
	streams, err := c.api.Engine.Streams(ctx, name)
	if err != nil {
		return streamRow{}, err
	}
	datasets, err := c.api.Engine.Datasets(ctx, streams[0].DatasetID)
	if err != nil {
		return streamRow{}, err
	}
	return streamRow{streams[0], &datasets[0], streamCondition(&streams[0], &datasets[0])}, nil
}

func (c *console) stream(r *http.Request) (p page, err error) {
	var v streamView
	if v.streamRow, err = c.streamRow(r.Context(), r.PathValue("name")); err != nil {
		return p, err
	}
	if v.history, err = c.history(r, run.Load, v.ID); err != nil {
		return p, err
	}
	if d := c.api.Engine.Config().Destinations[v.DestinationID]; d != nil {
		v.DestinationType, v.Target = string(d.Type), d.Target()
	}
	err = c.view(r.Context(), func(tx *control.Tx) { v.Chart = c.chart(tx, r, v.ID) })
	return page{Template: "stream", Title: v.ID, Section: "overview", Refresh: pace(v.ActiveRun != nil), View: v}, err
}

func (c *console) confirmResend(r *http.Request) (page, error) {
	row, err := c.streamRow(r.Context(), r.PathValue("name"))
	return page{Template: "resend-all", Title: "Resend every record?", Section: "overview", View: row}, err
}

type datasetView struct {
	datasetRow
	history
	Config  *config.Dataset
	Streams []streamRow
	Pager   pager
}

func (c *console) dataset(r *http.Request) (p page, err error) {
	rows, err := c.datasetRows(r.Context(), r.PathValue("name"))
	if err != nil {
		return p, err
	}
	streams, err := c.streamRows(r.Context(), rows)
	if err != nil {
		return p, err
	}
	v := datasetView{datasetRow: rows[0], Config: c.api.Engine.Config().Datasets[rows[0].ID]}
	v.Streams, v.Pager = cut(r, streams)
	v.history, err = c.history(r, run.Extract, v.ID)
	return page{Template: "dataset", Title: v.ID, Section: "datasets", Refresh: pace(v.ActiveRun != nil), View: v}, err
}
