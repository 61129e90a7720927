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

func TestWhichURLsMayHoldSecrets(t *testing.T) {
	for address, want := range map[string]bool{
		"postgres://app@db/shop?sslmode=require":      false,
		"https://api.example.com/v2/{{.RecordID}}":    false,
		"s3://exports/daily?region=eu-west-1":         false,
		"postgres://app:pw@db/shop":                   true,
		"postgres://app:12/34@db/shop":                true,
		"postgres://app:12#34@db/shop":                true,
		"postgres://db/shop?password=pw":              true,
		"host=db password=pw":                         true,
		"app:pw@tcp(db:3306)/shop":                    true,
		"https://token@api.example.com/":              true,
		"https://api.example.com/in?k=1":              true,
		"https://hooks.example.com/catch/123/3ab9xyz": true,
		"https://example.com/ABCDEFGHIJKLMNOPQRSTUVW": true,
	} {
		if got := mayHoldSecret(address); got != want {
			t.Errorf("%s: got %t", address, got)
		}
	}
}
