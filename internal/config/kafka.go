package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/waybill/waybill/internal/outbound/signing"
)

// KafkaTLS encrypts the connections to brokers.
type KafkaTLS struct {
	Enabled     bool   `yaml:"enabled" default:"true" doc:"whether TLS is used"`
	CA          string `yaml:"ca" doc:"the authorities that vouch for the brokers, as PEM text"`
	Certificate string `yaml:"certificate" doc:"the client's certificate, as PEM text"`
	PrivateKey  Secret `yaml:"private_key" doc:"the key of the client's certificate, as PEM text"`
}

// SASL logs in to brokers.
type SASL struct {
	Mechanism string `yaml:"mechanism" required:"true" enum:"plain,scram-sha-256,scram-sha-512" doc:"how the password is proved"`
	Username  string `yaml:"username" required:"true" doc:"the user's name"`
	Password  Secret `yaml:"password" required:"true" doc:"the user's password"`
}

func (l *loader) checkKafka(n *node, d *Destination) {
	d.MaxSizePerBatch = cmp.Or(d.MaxSizePerBatch, 1000)
	d.MaxBytesPerBatch = cmp.Or(d.MaxBytesPerBatch, 5_000_000)
	d.Signature = signing.None
	l.require(n, "brokers", "list at least one, like [kafka.example.com:9092]")
	l.require(n, "topic", "name the topic to write to")
	// Kafka's own tools take them joined by commas, and so does a variable.
	d.Brokers = strings.FieldsFunc(strings.ToLower(strings.Join(d.Brokers, ",")), func(r rune) bool { return r == ',' || r == ' ' })
	if d.SASL != nil && d.SASL.Mechanism == "plain" && (d.TLS == nil || !d.TLS.Enabled) {
		l.warn(n.get("sasl"), "plain sends the password in the clear; add tls: {enabled: true}")
	}
}

func (d *Destination) kafkaTarget() string {
	return "kafka://" + strings.Join(slices.Sorted(slices.Values(d.Brokers)), ",") + " topic " + d.Topic
}
