package starter

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/waybill/waybill/internal/config"
)

func FuzzNamesStayText(f *testing.F) {
	for _, seed := range []string{"id", "No", "007", "a: b # c", "${HOME}", "$${x}", "x\n  sql: y", `"\`, "é\u2028\x7f\a", "[a, b]", "<<", "~"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if strings.TrimSpace(name) == "" || !utf8.ValidString(name) {
			return
		}
		d := &draft{
			Written: Written{Dataset: nameFor(name), Key: []string{name}, KeyReason: "given", Cursor: name},
			Vendor:  config.Postgres, URL: "postgres://db/app", Table: name, Columns: []string{name},
			Destination: "api", Type: config.WebhookRecord, Endpoint: "http://127.0.0.1/",
		}
		text, err := d.render()
		if err != nil {
			t.Fatal(err)
		}
		c, err := config.Parse("waybill.yaml", text, func(string) (string, bool) { return "", false })
		if err != nil {
			t.Fatalf("%v\n%s", err, text)
		}
		if got := c.Datasets[d.Dataset]; got.Table != name || got.PrimaryKey[0] != name || got.LastModifiedColumn != name {
			t.Errorf("%q came back as %+v", name, got)
		}
	})
}
