package alerts

import (
	"strings"
	"time"
)

const (
	datadogTitle          = 100
	datadogAggregationKey = 100
	datadogTag            = 200
	// datadogPart lets three parts and their labels fit a text of 4,000.
	datadogPart = 1300
	// datadogAge is an hour short of the oldest date that is accepted.
	datadogAge = 17 * time.Hour
)

// datadogEvent is the body of POST /api/v1/events.
type datadogEvent struct {
	Title          string   `json:"title"`
	Text           string   `json:"text"`
	AlertType      string   `json:"alert_type"`
	AggregationKey string   `json:"aggregation_key"`
	DateHappened   int64    `json:"date_happened,omitempty"`
	Tags           []string `json:"tags"`
}

// noMentions puts a word joiner after each @, since @name notifies someone.
var noMentions = strings.NewReplacer("@", "@\u2060")

func forDatadog(e Event, now time.Time) datadogEvent {
	title := noMentions.Replace(e.title())
	// Starting with our own words keeps a leading %%% from turning on Markdown.
	lines := []string{"What: " + clip(title, datadogPart)}
	for _, part := range [][2]string{{"Why", e.Data.Cause}, {"What to do", e.Data.Action}} {
		if part[1] != "" {
			lines = append(lines, part[0]+": "+clip(noMentions.Replace(part[1]), datadogPart))
		}
	}
	event := datadogEvent{
		Title:          clip(title, datadogTitle),
		AlertType:      e.severity(),
		AggregationKey: e.dedupKey(datadogAggregationKey),
		Tags:           []string{"service:waybill"},
	}
	if now.Sub(e.CreatedAt) < datadogAge {
		event.DateHappened = e.CreatedAt.Unix()
	} else {
		lines = append(lines, "When: "+e.CreatedAt.UTC().Format(time.RFC3339))
	}
	event.Text = strings.Join(lines, "\n")
	for _, fact := range e.facts() {
		event.Tags = append(event.Tags, clip(fact[0]+":"+fact[1], datadogTag))
	}
	return event
}
