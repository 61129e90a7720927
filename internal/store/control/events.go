package control

import (
	"time"

	"github.com/waybill/waybill/internal/alerts"
)

// Event is an event with its place in the log.
type Event struct {
	alerts.Event
	Seq int64 `json:"seq"`
}

// AddEvent appends to the event log.
func (t *Tx) AddEvent(e alerts.Event) {
	stored := Event{e, t.nextSeq("waybill_events")}
	t.exec(`INSERT INTO waybill_events (seq, id, type, created_at, doc) VALUES ($1, $2, $3, $4, $5)`,
		stored.Seq, e.ID, e.Type, e.CreatedAt.UnixMicro(), encode(t, stored))
}

// Event returns nil if there is no such event.
func (t *Tx) Event(id string) *Event {
	return first(docs[Event](t, `SELECT doc FROM waybill_events WHERE id = $1`, storable(id)))
}

// Events lists the events of one type, or of all.
func (t *Tx) Events(eventType string, p Page) ([]*Event, bool) {
	return page[Event](t, "waybill_events", p, [2]string{"type", eventType})
}

// DeliveryStatus is where a delivery stands.
type DeliveryStatus string

// The statuses of a delivery.
const (
	Pending   DeliveryStatus = "pending"
	Delivered DeliveryStatus = "delivered"
	Dead      DeliveryStatus = "dead"
)

// Delivery is one event on its way to one alert.
type Delivery struct {
	ID            string           `json:"id"`
	EventID       string           `json:"event_id"`
	EventType     string           `json:"event_type"`
	AlertID       string           `json:"alert_id"`
	Status        DeliveryStatus   `json:"status" enum:"pending,delivered,dead"`
	CreatedAt     time.Time        `json:"created_at"`
	NextAttemptAt *time.Time       `json:"next_attempt_at"`
	Attempts      []alerts.Attempt `json:"attempts"`
}

// QueuedDelivery is a delivery with its place in the queue.
type QueuedDelivery struct {
	Delivery
	Seq  int64  `json:"seq"`
	Node string `json:"node,omitempty"`
	// Tries counts the attempts since the schedule last started.
	Tries int `json:"tries,omitempty"`
	// Incident is set if the alert acts on events in the order that they arrive.
	// Its deliveries of one incident are then sent one at a time.
	Incident string `json:"incident,omitempty"`
}

// PutDelivery stores a delivery, which is new if it has no Seq.
func (t *Tx) PutDelivery(d *QueuedDelivery) {
	if d.Seq == 0 {
		d.Seq = t.nextSeq("waybill_deliveries")
	}
	// Once no attempt is due, the column holds the time of the last, for Prune.
	due := d.NextAttemptAt
	if n := len(d.Attempts); due == nil && n > 0 {
		due = &d.Attempts[n-1].At
	}
	t.exec(`INSERT INTO waybill_deliveries (seq, id, event_id, alert, status, node, due_at, doc, incident) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
		ON CONFLICT (seq) DO UPDATE SET status = $5, node = $6, due_at = $7, doc = $8`,
		d.Seq, d.ID, d.EventID, d.AlertID, string(d.Status), d.Node, micros(due), encode(t, d), d.Incident)
}

// Delivery returns nil if there is no such delivery.
func (t *Tx) Delivery(id string) *QueuedDelivery {
	return first(docs[QueuedDelivery](t, `SELECT doc FROM waybill_deliveries WHERE id = $1`, storable(id)))
}

// DeliveryFilter selects deliveries by the fields that are not empty.
type DeliveryFilter struct {
	Status           DeliveryStatus
	AlertID, EventID string
}

// Deliveries lists deliveries.
func (t *Tx) Deliveries(f DeliveryFilter, p Page) ([]*QueuedDelivery, bool) {
	return page[QueuedDelivery](t, "waybill_deliveries", p,
		[2]string{"status", string(f.Status)}, [2]string{"alert", f.AlertID}, [2]string{"event_id", f.EventID})
}

// DueDelivery is a pending delivery whose time has come.
type DueDelivery struct{ ID, Node string }

// DueDeliveries lists up to so many for each alert, those being sent first and
// then the longest due, so that one alert's backlog never hides another's.
func (t *Tx) DueDeliveries(now time.Time, each int) []DueDelivery {
	return rows(t, func(d *DueDelivery) []any { return []any{&d.ID, &d.Node} },
		`SELECT id, node FROM (
			SELECT id, node, seq, ROW_NUMBER() OVER (PARTITION BY alert ORDER BY node DESC, due_at, seq) AS place
			FROM (
				SELECT id, node, seq, alert, due_at, incident, ROW_NUMBER() OVER (PARTITION BY alert, incident ORDER BY node DESC, seq) AS turn
				FROM waybill_deliveries WHERE status = 'pending' AND (due_at <= $1 OR node <> '')
			) AS waiting WHERE incident = '' OR turn = 1 OR node <> ''
		) AS due WHERE place <= $2 OR node <> '' ORDER BY seq`, now.UnixMicro(), each)
}

// IncidentBusy reports whether a delivery of the same incident is being sent.
func (t *Tx) IncidentBusy(d *QueuedDelivery) bool {
	return d.Incident != "" && len(values[int64](t,
		`SELECT seq FROM waybill_deliveries WHERE status = 'pending' AND node <> '' AND alert = $1 AND incident = $2`, d.AlertID, d.Incident)) > 0
}

// LatestOfIncident returns the ID of the last event queued for a delivery's incident.
func (t *Tx) LatestOfIncident(d *QueuedDelivery) string {
	return first(values[string](t, `SELECT event_id FROM waybill_deliveries WHERE alert = $1 AND incident = $2 ORDER BY seq DESC LIMIT 1`, d.AlertID, d.Incident))
}

// DeliveryCount is how many deliveries to an alert have a status.
type DeliveryCount struct {
	AlertID string
	Status  DeliveryStatus
	Count   int64
}

// Undelivered counts the pending and dead deliveries.
func (t *Tx) Undelivered() []DeliveryCount {
	return rows(t, func(c *DeliveryCount) []any { return []any{&c.AlertID, &c.Status, &c.Count} },
		`SELECT alert, status, COUNT(*) FROM waybill_deliveries WHERE status IN ('pending', 'dead') GROUP BY alert, status`)
}

// pruneRows bounds one Prune, so that it holds up other updates only briefly.
const pruneRows = 2000

// Prune removes some runs and events from before a time, but no event that is
// pending, dead or delivered since. It reports whether more may be left.
func (t *Tx) Prune(before time.Time) (more bool) {
	runs := t.exec(`DELETE FROM waybill_runs WHERE seq IN (SELECT seq FROM waybill_runs WHERE ended_at < $1 LIMIT $2)`, before.UnixMicro(), pruneRows)
	events := t.exec(`DELETE FROM waybill_events WHERE seq IN (
		SELECT seq FROM waybill_events AS e WHERE created_at < $1
		AND NOT EXISTS (SELECT 1 FROM waybill_deliveries AS d WHERE d.event_id = e.id AND (d.status <> 'delivered' OR d.due_at >= $1)) LIMIT $2)`, before.UnixMicro(), pruneRows)
	return runs == pruneRows || events == pruneRows
}
