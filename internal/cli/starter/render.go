package starter

import (
	_ "embed"
	"regexp"
	"strconv"
	"strings"
	"text/template"

	"github.com/waybill/waybill/internal/config"
)

const sourceName = "app"

//go:embed waybill.yaml.tmpl
var layout string

// draft is a config in the making. URL, Endpoint and Headers are YAML already.
type draft struct {
	Written
	dir string

	Vendor           config.Vendor
	URL, Table, Glob string
	Columns          []string

	Destination string
	Type        config.DestinationType
	Endpoint    string
	Headers     []string
}

func (d *draft) render() (string, error) {
	parsed, err := template.New("").Delims("<<", ">>").Funcs(template.FuncMap{"quote": quote, "list": list, "some": some}).Parse(layout)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	err = parsed.Execute(&text, d)
	return text.String(), err
}

var (
	plain   = regexp.MustCompile(`^[A-Za-z_][\w./-]*$`)
	keyword = regexp.MustCompile(`(?i)^(null|true|false|yes|no|on|off|y|n)$`)
)

// quote writes text as a YAML string on one line, in which no variable is
// expanded. Every escape that Go writes for valid UTF-8 means the same in YAML.
func quote(text string) string {
	if plain.MatchString(text) && !keyword.MatchString(text) {
		return text
	}
	return strconv.Quote(strings.ReplaceAll(text, "${", "$${"))
}

func list(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = quote(name)
	}
	return strings.Join(quoted, ", ")
}

// some is list for the first few.
func some(names []string) string {
	const shown = 30
	if len(names) > shown {
		return list(names[:shown]) + " and more"
	}
	return list(names)
}
