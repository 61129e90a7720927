package main

import (
	"testing"

	"github.com/waybill/waybill/internal/config"
)

func TestEveryVendorHasAnAdapter(t *testing.T) {
	for _, facts := range config.Vendors {
		source := config.Source{Vendor: facts.Name}
		if _, bound := databases[facts.Name]; bound == source.IsFiles() {
			t.Errorf("%s: bound as a database is %t", facts.Name, bound)
		}
	}
	for vendor := range databases {
		if vendor.Facts().Name == "" {
			t.Errorf("the config does not know %s", vendor)
		}
	}
}

func TestUntrustedSourcesAreHeldToTheRules(t *testing.T) {
	for vendor, url := range map[config.Vendor]config.Secret{
		"postgres": "postgres://u@db.invalid/app?passfile=p", "redshift": "redshift://u@db.invalid/app?passfile=p",
		"mysql": "u@unix(/nowhere)/app", "clickhouse": "clickhouse://u@db.invalid/app?alt_hosts=other.invalid", "sqlite": "/nowhere.db",
		"snowflake": "snowflake://u:p@acme/app?endpoint=http://other.invalid", "bigquery": "bigquery://acme/app?default_credentials=true",
	} {
		for _, untrusted := range []bool{false, true} {
			_, err := adapters{}.Source(&config.Source{Vendor: vendor, URL: url, Untrusted: untrusted}, &config.Dataset{Table: "t"})
			if (err != nil) != untrusted {
				t.Errorf("%s, untrusted %t: got %v", vendor, untrusted, err)
			}
		}
	}
}
