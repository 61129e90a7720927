package secret

import (
	"cmp"
	"testing"
)

func TestWhatIsSecretInAURL(t *testing.T) {
	for address, want := range map[string]string{
		"https://example.com/api/v1beta2/oauth2/Accounts?format=json&region=eu-west-1": "",
		"s3://bucket/exports/2025q1/x9f3k2m7":                                          "",
		"postgres://reader@db/app?sslmode=verify-full":                                 "",
		"https://example.com/hooks/catch/1234/3bxq7ya/":                                "https://example.com/hooks/catch/1234/[secret]/",
		"https://example.com/in/kQzLpWxRt":                                             "https://example.com/in/[secret]",
		"https://example.com/in/aaaaaaaaaaaaaaaaaaaaaaaa":                              "https://example.com/in/[secret]",
		"https://example.com/in?k=abcdefgh&key=a":                                      "https://example.com/in?k=[secret]&key=[secret]",
		"https://sk_live_0123456789@example.com/in":                                    "https://[secret]@example.com/in",
		"mysql://u:pw@db/app":                                                          "mysql://u:[secret]@db/app",
	} {
		if got := ForURL(address).Redact(address); got != cmp.Or(want, address) {
			t.Errorf("%s is shown as %s", address, got)
		}
	}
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
		if got := MayBeIn(address); got != want {
			t.Errorf("%s: got %t", address, got)
		}
	}
}
