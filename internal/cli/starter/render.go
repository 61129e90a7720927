package starter

import (
	"cmp"
	_ "embed"
	"regexp"
	"strconv"
	"strings"
	"text/template"

	"github.com/waybill/waybill/internal/config"
)

//go:embed waybill.yaml.tmpl
var layout string

// draft is a config in the making. URL, Credentials, Endpoint and Headers are YAML already.
type draft struct {
	Written
	dir string
	// name is --name.
	name string

	Vendor           config.Vendor
	URL, Table, Glob string
	Credentials      []string
	Columns          []string
	// Types are the entries of columns.
	Types []Setting

	Destination string
	Type        config.DestinationType
	Endpoint    string
	Headers     []string
	// Secret is the name of SecretFile.
	Secret string
}

// Source is the source's name.
func (d *draft) Source() string { return cmp.Or(d.name, "app") }

// Outlet is the destination's name.
func (d *draft) Outlet() string { return strings.TrimPrefix(d.name+"-"+d.Destination, "-") }

func (d *draft) render() (string, error) {
	parsed, err := template.New("").Delims("<<", ">>").Funcs(template.FuncMap{"quote": quote, "list": list, "some": some, "nameFor": nameFor}).Parse(layout)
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
	if strings.Contains(text, `\`) && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '\'' || r == '$' }) {
		return "'" + text + "'"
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
