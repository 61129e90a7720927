package config

import (
	"slices"
	"testing"
)

func TestPreviews(t *testing.T) {
	c := &Config{
		Sources: map[string]*Source{
			"a": {Vendor: Postgres, URL: "postgres://db/app"}, "b": {Vendor: Snowflake}, "c": {Vendor: Snowflake},
			"d": {Vendor: Files, URL: "gs://box"}, "e": {Vendor: Files, URL: "s3://box"},
		},
		Destinations: map[string]*Destination{"a": {Type: KafkaTopic}, "b": {Type: WebhookBatch, Artifacts: "azblob://box"}},
	}
	if got, want := c.Previews(), []string{"azure", "gcs", "kafka_topic", "snowflake"}; !slices.Equal(got, want) {
		t.Errorf("got %q; want %q", got, want)
	}
}
