package console

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/waybill/waybill/internal/alerts"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
)

var eventTypes = []string{
	alerts.ExtractSucceeded, alerts.ExtractPartial, alerts.ExtractFailed, alerts.DatasetRecovered,
	alerts.LoadSucceeded, alerts.LoadPartial, alerts.LoadFailed,
	alerts.StreamCircuitBroken, alerts.StreamCircuitReset, alerts.StreamRecovered,
	alerts.WebhookDelivered, alerts.WebhookFailed,
}

func (c *console) events(r *http.Request) (page, error) {
	v := struct {
		Type   string
		Types  []string
		Events []*control.Event
		Pager  pager
	}{Type: r.FormValue("type"), Types: eventTypes}
	var more bool
	err := c.view(r.Context(), func(tx *control.Tx) {
		v.Events, more = tx.Events(control.EventFilter{Type: v.Type}, logPage(r, pageSize))
	})
	if v.Pager = logPager(r, 0); more {
		v.Pager = logPager(r, v.Events[len(v.Events)-1].Seq)
	}
	return page{Template: "events", Title: "Events", Section: "events", Refresh: pace(false), View: v}, err
}

type eventView struct {
	*control.Event
	Run        run.Ref
	JSON       string
	Deliveries []*control.QueuedDelivery
}

func (c *console) event(r *http.Request) (page, error) {
	var v eventView
	id := r.PathValue("id")
	err := c.view(r.Context(), func(tx *control.Tx) {
		v.Event = tx.Event(id)
		v.Deliveries, _ = tx.Deliveries(control.DeliveryFilter{EventID: id}, control.Page{Size: 1000}) // There is one for each alert.
	})
	if err != nil {
		return page{}, err
	}
	if v.Event == nil {
		return page{}, notFound("there is no event %q; it may be older than the config's retention", id)
	}
	for _, r := range []json.RawMessage{v.Data.Extract, v.Data.Load} {
		_ = json.Unmarshal(r, &v.Run) // An event need not be about a run.
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // The template escapes it.
	encoder.SetIndent("", "  ")
	err = encoder.Encode(v.Event.Event)
	v.JSON = text.String()
	return page{Template: "event", Title: v.Type, Section: "events", Refresh: pace(false), View: v}, err
}

func (c *console) deliveries(r *http.Request) (page, error) {
	v := struct {
		Status     string
		HasAlerts  bool
		Tabs       []tab
		Deliveries []*control.QueuedDelivery
		Pager      pager
	}{Status: r.FormValue("status"), HasAlerts: len(c.api.Engine.Config().Alerts) > 0}
	v.Tabs = tabs(r, "status", v.Status, "", "All", "dead", "Dead", "pending", "Pending", "delivered", "Delivered")
	var more bool
	err := c.view(r.Context(), func(tx *control.Tx) {
		v.Deliveries, more = tx.Deliveries(control.DeliveryFilter{Status: control.DeliveryStatus(v.Status)}, logPage(r, pageSize))
	})
	if v.Pager = logPager(r, 0); more {
		v.Pager = logPager(r, v.Deliveries[len(v.Deliveries)-1].Seq)
	}
	return page{Template: "deliveries", Title: "Deliveries", Section: "deliveries", Refresh: pace(false), View: v}, err
}

func (c *console) delivery(r *http.Request) (page, error) {
	var v struct {
		*control.QueuedDelivery
		Event *control.Event
	}
	id := r.PathValue("id")
	err := c.view(r.Context(), func(tx *control.Tx) {
		if v.QueuedDelivery = tx.Delivery(id); v.QueuedDelivery != nil {
			v.Event = tx.Event(v.EventID)
		}
	})
	if err != nil {
		return page{}, err
	}
	if v.QueuedDelivery == nil {
		return page{}, notFound("there is no delivery %q; it may be older than the config's retention", id)
	}
	return page{Template: "delivery", Title: "Delivery to " + v.AlertID, Section: "deliveries", Refresh: pace(v.Status == control.Pending), View: v}, nil
}
