package portal

import (
	"html/template"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/schemas"
)

func (p *portal) functions() template.FuncMap {
	return template.FuncMap{
		"count": count, "counted": counted, "size": size, "clip": clip,
		"add":  func(a, b int) int { return a + b },
		"when": func(t *time.Time) string { return relative(t.Sub(p.now())) },
	}
}

func each[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func clip(text string, most int) string {
	if utf8.RuneCountInString(text) <= most {
		return text
	}
	return string([]rune(text)[:most]) + "…"
}

// noun turns a name such as account_id into words for the middle of a sentence.
func noun(name string) string {
	return strings.Join(each(words(name), func(word string) string {
		if word == "id" || word == "url" || word == "sku" || word == "vat" {
			return strings.ToUpper(word)
		}
		return word
	}), " ")
}

func label(name string) string {
	text := []rune(noun(name))
	if len(text) == 0 {
		return name
	}
	text[0] = unicode.ToUpper(text[0])
	return string(text)
}

func count(n int64) string { return message.NewPrinter(language.English).Sprint(n) }

func counted(n int64, what string) string {
	if n == 1 {
		return "1 " + what
	}
	return count(n) + " " + what + "s"
}

func size(bytes int64) string {
	value, units := float64(bytes), []string{"bytes", "KB", "MB", "GB", "TB"}
	for ; value >= 1000 && len(units) > 1; units = units[1:] {
		value /= 1000
	}
	return strconv.FormatFloat(math.Floor(value*10)/10, 'f', -1, 64) + " " + units[0]
}

// relative words a time by its distance from now, which needs no time zone.
func relative(d time.Duration) string {
	var span string
	switch far := d.Abs(); {
	case far < time.Minute && d <= 0:
		return "just now"
	case far < time.Minute:
		return "in a moment"
	case far < 90*time.Minute:
		span = counted(int64(math.Round(far.Minutes())), "minute")
	case far < 36*time.Hour:
		span = counted(int64(math.Round(far.Hours())), "hour")
	default:
		span = counted(int64(math.Round(far.Hours()/24)), "day")
	}
	if d < 0 {
		return span + " ago"
	}
	return "in " + span
}

// shownValue spells out a date, so that a day taken for a month is seen.
func shownValue(f config.RecordField, text string) string {
	if day, err := time.Parse(time.DateOnly, text); err == nil && f.Type == schemas.Date {
		return day.Format("2 Jan 2006")
	}
	if moment, err := time.Parse(time.RFC3339, text); err == nil && f.Type == schemas.Timestamp {
		return moment.Format("2 Jan 2006, 15:04 MST")
	}
	if word, ok := map[string]string{"true": "Yes", "false": "No"}[text]; ok && f.Type == schemas.Boolean {
		return word
	}
	return text
}
