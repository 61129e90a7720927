package alerts

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/waybill/waybill/internal/config"
)

func encode(alert *config.Alert, event Event, now time.Time) ([]byte, error) {
	switch alert.Vendor {
	case "slack":
		return json.Marshal(forSlack(event))
	case "pagerduty":
		return json.Marshal(forPagerDuty(event, string(alert.APIKey)))
	case "datadog":
		return json.Marshal(forDatadog(event, now))
	default:
		return json.Marshal(event)
	}
}

// Wants reports whether an alert is to be told of an event. PagerDuty would
// take any success as the end of an incident.
func Wants(alert *config.Alert, event Event) bool {
	return slices.Contains(alert.Events, event.Type) && (alert.Vendor != "pagerduty" || !event.Data.NeedsAttention)
}

// Incident names what an event opens or closes at an alert that goes by the
// order of arrival. It is empty for other alerts.
func Incident(alert *config.Alert, event Event) string {
	if alert.Vendor != "pagerduty" {
		return ""
	}
	return event.dedupKey(pagerDutyDedupKey)
}

// severity is in Datadog's words; PagerDuty shares error and warning.
func (e Event) severity() string {
	switch e.Type {
	case ExtractSucceeded, LoadSucceeded, DatasetRecovered, StreamRecovered, StreamCircuitReset:
		return "success"
	case ExtractPartial, LoadPartial, DatasetStale, DatasetLate, StreamRecordsRejected, StreamAcksOverdue:
		return "warning"
	default:
		return "error"
	}
}

// title is one line, and never empty.
func (e Event) title() string {
	fallback := strings.TrimSpace(e.Type + " " + cmp.Or(e.Data.StreamID, e.Data.DatasetID))
	return cmp.Or(strings.Join(strings.Fields(e.Data.Summary), " "), fallback)
}

// facts are the names and values that say where the event happened.
func (e Event) facts() [][2]string {
	var facts [][2]string
	for _, fact := range [][2]string{
		{"event", e.Type},
		{"provider", e.Data.ProviderID},
		{"dataset", e.Data.DatasetID},
		{"stream", e.Data.StreamID},
		{"error_code", e.Data.ErrorCode},
	} {
		if fact[1] != "" {
			facts = append(facts, fact)
		}
	}
	return facts
}

// dedupKey fits a limit in bytes. A long key is hashed and not cut, since two
// could differ only at the end.
func (e Event) dedupKey(limit int) string {
	key := cmp.Or(e.Data.DedupKey, e.ID)
	if len(key) <= limit {
		return key
	}
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:])
}

// clip counts bytes, which meets a limit however a service counts characters.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len("…")], "") + "…"
}
