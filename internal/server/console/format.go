package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/waybill/waybill/internal/run"
)

func (c *console) funcs() template.FuncMap {
	return template.FuncMap{
		"asset": assetLink, "link": link, "streamLink": streamLink, "datasetLink": datasetLink, "runLink": runLink, "recordLink": recordLink,
		"count": count, "plural": plural, "capital": capital, "words": words, "excerpt": run.Excerpt, "join": strings.Join,
		"tone": tone, "answer": answer, "fields": fields, "preview": preview,
		"providerLink": providerLink, "hasProviders": c.hasProviders, "buttons": withButtons, "counted": counted, "moved": moved,
		"ticks": func(text string) []string { return strings.Split(text, "`") },
		"odd":   func(i int) bool { return i%2 == 1 },
		"stamp": func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") },
		"iso":   func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
		"ago":   func(t time.Time) string { return ago(c.clock.Since(t)) },
		"took":  func(r run.Run) string { return took(&r, c.clock.Now()) },
	}
}

func count(n int64) string { return humanize.Comma(n) }

func plural(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return count(n) + " " + many
}

// A runCount is one of a run's counts. An interrupted run may have got further.
type runCount struct {
	N       int64
	AtLeast bool
}

func counted(r run.Run, n int64) runCount { return runCount{n, r.Status == run.Interrupted} }

// moved is the records that an extract changed, or that a load delivered.
func moved(r run.Run) int64 {
	if r.Kind == run.Load {
		return r.Loaded
	}
	return r.Inserted + r.Updated + r.Deleted
}

func capital(text string) string {
	first, size := utf8.DecodeRuneInString(text)
	if size == 0 {
		return ""
	}
	return string(unicode.ToUpper(first)) + text[size:]
}

// words turns a code of any string type, such as awaiting_ack, into a label.
func words(code any) string { return capital(strings.ReplaceAll(fmt.Sprint(code), "_", " ")) }

// tone is the colour of a run's, record's or delivery's status, or of an
// event's type.
func tone(status any) string {
	name := fmt.Sprint(status)
	switch name[strings.LastIndex(name, ".")+1:] {
	case "succeeded", "delivered", "recovered", "circuit_reset":
		return "good"
	case "failed", "interrupted", "rejected", "dead", "circuit_broken":
		return "bad"
	case "partial", "stale", "late", "records_rejected", "acks_overdue":
		return "warn"
	case "running":
		return "busy"
	case "queued", "owed", "awaiting_ack", "pending":
		return "info"
	}
	return "idle"
}

func answer(status int) string {
	return strings.TrimSpace(fmt.Sprintf("HTTP %d %s", status, http.StatusText(status)))
}

func ago(since time.Duration) string {
	var span string
	switch d := since.Abs(); {
	case d < 2*time.Second:
		return "now"
	case d < time.Minute:
		span = fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		span = fmt.Sprintf("%d min", d/time.Minute)
	case d < 48*time.Hour:
		span = fmt.Sprintf("%d h", d/time.Hour)
	default:
		span = fmt.Sprintf("%d days", d/(24*time.Hour))
	}
	if since < 0 {
		return "in " + span
	}
	return span + " ago"
}

// took is how long a run has taken, or empty if it never started.
func took(r *run.Run, now time.Time) string {
	if r.StartedAt == nil {
		return ""
	}
	if r.EndedAt != nil {
		now = *r.EndedAt
	}
	switch d := max(0, now.Sub(*r.StartedAt)); {
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case d < time.Hour:
		return fmt.Sprintf("%d min %d s", d/time.Minute, d%time.Minute/time.Second)
	default:
		return fmt.Sprintf("%d h %d min", d/time.Hour, d%time.Hour/time.Minute)
	}
}

// A field is one value of a record, as text.
type field struct {
	Name, Value string
	// Kind is string, null or json.
	Kind string
}

// fields lists a record's values by name. Numbers are never parsed, so they
// keep every digit.
func fields(record json.RawMessage) (all []field) {
	var values map[string]json.RawMessage
	if len(record) > 0 && json.Unmarshal(record, &values) != nil {
		return []field{{Value: string(record), Kind: "json"}}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		f, raw := field{Name: name, Kind: "string"}, values[name]
		if string(raw) == "null" {
			f.Value, f.Kind = "null", "null"
		} else if json.Unmarshal(raw, &f.Value) != nil {
			var indented bytes.Buffer
			_ = json.Indent(&indented, raw, "", "  ") // It was just parsed.
			f.Value, f.Kind = indented.String(), "json"
		}
		all = append(all, f)
	}
	return all
}

// preview is the start of a record, for a list.
func preview(record json.RawMessage) string { return run.Excerpt(string(record), 200) }
