package api

import (
	"context"
	"net/url"
	"time"

	"github.com/waybill/waybill/internal/alerts"
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/store/control"
)

// The data of the answers about events and their deliveries.
type (
	OneEvent struct {
		Event alerts.Event `json:"event"`
	}
	Events struct {
		Events []alerts.Event `json:"events"`
	}
	Alerts struct {
		Alerts []Alert `json:"alerts"`
	}
	OneDelivery struct {
		Delivery control.Delivery `json:"delivery"`
	}
	Deliveries struct {
		Deliveries []control.Delivery `json:"deliveries"`
	}
)

// Alert is an alert as the API shows it.
type Alert struct {
	ID            string   `json:"id"`
	Vendor        string   `json:"vendor"`
	Host          string   `json:"host" doc:"The rest of the URL may be a secret"`
	Events        []string `json:"events"`
	RetrySchedule []string `json:"retry_schedule"`
}

func showAlert(alert *config.Alert) Alert {
	shown := Alert{ID: alert.Name, Vendor: alert.Vendor, Events: orEmpty(alert.Events), RetrySchedule: each(alert.RetrySchedule, time.Duration.String)}
	if parsed, err := url.Parse(string(alert.URL)); err == nil {
		shown.Host = parsed.Host
	}
	return shown
}

type (
	eventFilter struct {
		Paging
		Type string `query:"type"`
	}
	deliveryFilter struct {
		Paging
		Status  control.DeliveryStatus `query:"status" enum:"pending,delivered,dead"`
		AlertID string                 `query:"alert_id"`
		EventID string                 `query:"event_id"`
	}
)

func (a *API) routeAlerts() {
	route(a, op("GET /alerts", "list-alerts", "List alerts"), func(_ context.Context, p *Paging) (*many[Alerts], error) {
		all := a.Engine.Config().Alerts
		names, next := namesOn(p, all)
		return list(p, Alerts{each(names, func(name string) Alert { return showAlert(all[name]) })}, next, nil)
	})
	route(a, op("GET /events", "list-events", "List events, newest first"), func(ctx context.Context, in *eventFilter) (*many[Events], error) {
		events, next, err := stored(ctx, a, &in.Paging, func(tx *control.Tx, page control.Page) ([]*control.Event, bool) { return tx.Events(control.EventFilter{Type: in.Type}, page) },
			func(e *control.Event) (alerts.Event, int64) { return e.Event, e.Seq })
		return list(&in.Paging, Events{events}, next, err)
	})
	route(a, op("GET /events/{id}", "get-event", "Get an event"), func(ctx context.Context, in *ByID) (*one[OneEvent], error) {
		event, err := lookUp(ctx, a, "event", in.ID, (*control.Tx).Event)
		return answer(OneEvent{event.Event}, err)
	})
	route(a, op("GET /deliveries", "list-deliveries", "List deliveries of events to alerts, newest first"), func(ctx context.Context, in *deliveryFilter) (*many[Deliveries], error) {
		filter := control.DeliveryFilter{Status: in.Status, AlertID: in.AlertID, EventID: in.EventID}
		deliveries, next, err := stored(ctx, a, &in.Paging,
			func(tx *control.Tx, page control.Page) ([]*control.QueuedDelivery, bool) {
				return tx.Deliveries(filter, page)
			},
			func(d *control.QueuedDelivery) (control.Delivery, int64) { return d.Delivery, d.Seq })
		return list(&in.Paging, Deliveries{deliveries}, next, err)
	})
	route(a, op("GET /deliveries/{id}", "get-delivery", "Get a delivery with its attempts"), func(ctx context.Context, in *ByID) (*one[OneDelivery], error) {
		delivery, err := lookUp(ctx, a, "delivery", in.ID, (*control.Tx).Delivery)
		return answer(OneDelivery{delivery.Delivery}, err)
	})
	route(a, accepted(op("POST /deliveries/{id}/replay", "replay-delivery", "Start a delivery's schedule again")), func(ctx context.Context, in *ByID) (*one[OneDelivery], error) {
		delivery, err := a.Engine.Replay(ctx, in.ID)
		return answer(OneDelivery{delivery}, err)
	})
}

// stored reads a page from the control store, and returns the next one's cursor.
func stored[Row, Shown any](ctx context.Context, a *API, p *Paging, read func(*control.Tx, control.Page) ([]Row, bool), show func(Row) (Shown, int64)) (items []Shown, next string, err error) {
	page, err := p.page()
	if err != nil {
		return nil, "", err
	}
	err = a.Control.View(ctx, func(tx *control.Tx) error {
		rows, more := read(tx, page)
		items = each(rows, func(row Row) Shown {
			shown, seq := show(row)
			if more {
				next = seqCursor(seq)
			}
			return shown
		})
		return nil
	})
	return items, next, err
}

func lookUp[Row any](ctx context.Context, a *API, what, id string, read func(*control.Tx, string) *Row) (row Row, err error) {
	err = a.Control.View(ctx, func(tx *control.Tx) error {
		found := read(tx, id)
		if found == nil {
			return notFound(what, id)
		}
		row = *found
		return nil
	})
	return row, err
}
