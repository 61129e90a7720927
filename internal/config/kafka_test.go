package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestKafka(t *testing.T) {
	const sasl = "sasl: {mechanism: plain, username: me, password: hunter2-hunter2}"
	for keys, isEncrypted := range map[string]bool{"": false, "tls: {enabled: false},": false, "tls: {},": true, "tls: {ca: pem},": true} {
		c, err := Parse("w.yaml", `destinations: {k: {type: kafka_topic, brokers: "B:9092, a:9092", topic: users, `+keys+sasl+"}}", exampleEnvironment)
		if err != nil {
			t.Fatal(err)
		}
		d := c.Destinations["k"]
		warns := strings.Contains(fmt.Sprint(c.Warnings), "in the clear")
		if (d.TLS != nil && d.TLS.Enabled) != isEncrypted || warns == isEncrypted {
			t.Errorf("%q gave %+v and the warnings %v", keys, d.TLS, c.Warnings)
		}
		if got := d.Target() + " " + c.Redact("hunter2-hunter2"); got != "kafka://a:9092,b:9092 topic users [secret]" {
			t.Error(got)
		}
	}
}
