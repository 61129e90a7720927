package alerts

import (
	"cmp"
	"time"
)

const (
	pagerDutySummary  = 1024
	pagerDutyDedupKey = 255
	// pagerDutyDetail keeps an event far below the 512 KB that is accepted.
	pagerDutyDetail = 16 << 10
)

// pagerDutyEvent is the body of the Events API v2.
type pagerDutyEvent struct {
	RoutingKey string            `json:"routing_key"`
	Action     string            `json:"event_action"`
	DedupKey   string            `json:"dedup_key"`
	Client     string            `json:"client,omitempty"`
	Payload    *pagerDutyPayload `json:"payload,omitempty"`
}

type pagerDutyPayload struct {
	Summary   string            `json:"summary"`
	Source    string            `json:"source"`
	Severity  string            `json:"severity"`
	Timestamp string            `json:"timestamp"`
	Component string            `json:"component,omitempty"`
	Group     string            `json:"group,omitempty"`
	Class     string            `json:"class"`
	Details   map[string]string `json:"custom_details"`
}

func forPagerDuty(e Event, routingKey string) pagerDutyEvent {
	event := pagerDutyEvent{RoutingKey: routingKey, Action: "resolve", DedupKey: e.dedupKey(pagerDutyDedupKey)}
	if e.severity() == "success" {
		return event
	}
	details := map[string]string{"event_id": e.ID}
	for _, fact := range append(e.facts(), [2]string{"cause", e.Data.Cause}, [2]string{"action", e.Data.Action}) {
		if fact[1] != "" {
			details[fact[0]] = clip(fact[1], pagerDutyDetail)
		}
	}
	event.Action, event.Client = "trigger", "Waybill"
	event.Payload = &pagerDutyPayload{
		Summary:   clip(e.title(), pagerDutySummary),
		Source:    "waybill",
		Severity:  e.severity(),
		Timestamp: e.CreatedAt.UTC().Format(time.RFC3339),
		Component: cmp.Or(e.Data.StreamID, e.Data.DatasetID),
		Group:     e.Data.ProviderID,
		Class:     e.Type,
		Details:   details,
	}
	return event
}
