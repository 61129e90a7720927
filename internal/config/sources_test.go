package config

import (
	"strings"
	"testing"
)

func TestTunnelAndCertificateKeysAreRedacted(t *testing.T) {
	c, err := Parse("w.yaml", `
sources:
  app:
    vendor: redshift
    url: redshift://db/app
    tls: {private_key: "line one\nof the client's key"}
    ssh_tunnel: {url: "ssh://u@bastion", private_key: "line one\nof the bastion's key", passphrase: open sesame}`, nil)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, c.Redact("line one\nof the client's key, line one\\nof the bastion's key, open sesame"), "[secret], [secret], [secret]")
}

func TestSourceAndDatasetKeysThatDoNotFit(t *testing.T) {
	const dataset = "sources: {app: {vendor: sqlite, url: a.db}}\ndatasets: {d: {source: app, table: t, primary_key_column: id, "
	for text, want := range map[string]string{
		"sources: {s: {vendor: sqlite, url: a.db, ssh_tunnel: {url: 'ssh://u@h', private_key: k}}}": "does not apply to a sqlite source",
		"sources: {s: {vendor: files, url: data, tls: {ca: x}}}":                                    "does not apply to a files source",
		"sources: {s: {vendor: mysql, url: 'mysql://db/app', ssh_tunnel: {url: 'ssh://u@h'}}}":      "private_key",
		"sources: {s: {vendor: redshift, url: 'mysql://db/app'}}":                                   "write it like redshift://",
		"sources: {s: {vendor: upload}}":                                                            "made by API",
		"sources: {s: {vendor: redshfit, url: x}}":                                                  `did you mean "redshift"`,
		dataset + "select: []}}":                                                                    "is empty",
		dataset + "select: [a], columns: {b: integer}}}":                                            "not among the columns of select",
		dataset + "last_modified_column: at, lookback: -5}}":                                        "is not a duration",
	} {
		if _, err := Parse("w.yaml", text, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
