package config

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Portal is the operator as its providers see it.
type Portal struct {
	Name string `yaml:"name" doc:"the operator's name"`
	// Logo is an absolute path.
	Logo      string   `yaml:"logo" doc:"the path of an SVG, PNG, JPEG or WebP file"`
	Color     string   `yaml:"color" doc:"the colour of buttons and links, like #1b6b58"`
	URL       string   `yaml:"url" doc:"the origin at which providers reach /portal/; public_url if absent"`
	Addresses []string `yaml:"addresses" doc:"the addresses that this server's connections come from, for providers to allow"`
}

var hexColor = regexp.MustCompile(`^#[0-9a-fA-F]{6}$`)

func (l *loader) checkPortal(n *node, p *Portal) {
	if p.Color != "" && !hexColor.MatchString(p.Color) {
		l.fail(n.get("color"), `must be six hex digits in quotes, like "#1b6b58"`)
	}
	if p.Logo != "" {
		p.Logo = l.absolute(p.Logo)
		if info, err := os.Stat(p.Logo); err != nil || !info.Mode().IsRegular() {
			l.fail(n.get("logo"), "there is no such file; give its path from the config's folder")
		} else if !slices.Contains([]string{".svg", ".png", ".jpg", ".jpeg", ".webp"}, strings.ToLower(filepath.Ext(p.Logo))) {
			l.fail(n.get("logo"), "must end in .svg, .png, .jpg or .webp")
		}
	}
	if p.URL = strings.TrimRight(p.URL, "/"); p.URL != "" {
		l.checkHTTPURL(n.get("url"))
		if _, host, _ := strings.Cut(p.URL, "://"); strings.ContainsAny(host, "/?#@") {
			l.fail(n.get("url"), "must have only a scheme and a host, like https://import.example.com")
		}
	}
	for _, item := range n.get("addresses").items() {
		if _, err := parseNetwork(item.text); err != nil {
			l.fail(item, "%s is not an address or a range of them", item.shown())
		}
	}
}

// ParseLife reads how long something lasts: a duration as the config has them, or
// a number of seconds.
func ParseLife(text string) (time.Duration, error) {
	if text = strings.ToLower(strings.TrimSpace(text)); isCount(text) {
		text += "s"
	}
	return parseDuration(text)
}
