package config

import (
	"path"
	"slices"
	"strings"

	"github.com/waybill/waybill/internal/transform/names"
)

var defaultAlertURLs = map[string]Secret{
	"pagerduty": "https://events.pagerduty.com/v2/enqueue",
	"datadog":   "https://api.datadoghq.com/api/v1/events",
}

func (l *loader) checkAlert(n *node, a *Alert) {
	a.Name = n.key
	a.Signature = l.checkSignature(n, a.Signature, a.Secrets)
	a.Events = l.checkEvents(n.get("events"))
	if a.Vendor == "" {
		return
	}
	l.specialize(n, a, "a "+a.Vendor+" alert", a.Vendor)
	if address, isService := defaultAlertURLs[a.Vendor]; isService {
		l.require(n, "api_key", "add Datadog's API key, or PagerDuty's integration key")
		a.APIKey = Secret(strings.TrimSpace(string(a.APIKey)))
		l.checkHeaderValue(n.get("api_key"), string(a.APIKey))
		if n.get("url") == nil {
			a.URL = address
		}
	} else {
		l.require(n, "url", "add the URL to post to")
	}
	l.checkHTTPURL(n.get("url"))
}

// checkEvents returns the types that the patterns match, each once.
func (l *loader) checkEvents(n *node) []string {
	if n == nil {
		return slices.DeleteFunc(slices.Clone(eventTypes), func(t string) bool { return strings.HasSuffix(t, ".succeeded") })
	}
	if n.isEmpty() {
		l.fail(n, "is empty; list some, or remove it for every type but *.succeeded")
	}
	var types []string
	for _, item := range n.items() {
		pattern, found := strings.ToLower(strings.TrimSpace(item.text)), false
		for _, t := range eventTypes {
			if matches, _ := path.Match(pattern, t); matches {
				found = true
				if !slices.Contains(types, t) {
					types = append(types, t)
				}
			}
		}
		if strings.HasPrefix(pattern, "webhook.") {
			l.fail(item, "webhook.* events are logged and never delivered; remove %s", item.shown())
		} else if !found {
			l.fail(item, "there is no event %s%s", item.shown(), names.Hint(eventTypes, pattern))
		}
	}
	return types
}
