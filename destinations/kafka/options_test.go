package kafka

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/waybill/waybill/destinations"
)

// selfSigned returns a certificate for loopback, and its key.
func selfSigned(t *testing.T) (certificate, key string) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	model := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	signed, err := x509.CreateCertificate(rand.Reader, model, model, public, private)
	must(t, err)
	packed, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: packed}))
}

func TestTLSAndSASL(t *testing.T) {
	certificate, key := selfSigned(t)
	pair, err := tls.X509KeyPair([]byte(certificate), []byte(key))
	must(t, err)
	for _, mechanism := range []string{"plain", "scram-sha-256", "scram-sha-512"} {
		_, good := start(t, kfake.EnableSASL(), kfake.Superuser(strings.ToUpper(mechanism), "loader", "right"),
			kfake.TLS(&tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert}))
		good.TLS, good.CA, good.Certificate, good.PrivateKey = true, certificate, certificate, key
		good.Mechanism, good.Username, good.Password = mechanism, "loader", "right"
		wantAnswer(t, open(t, good).Send(t.Context(), batchOf(sized("1", 10))), destinations.Accepted, "")

		for name, spoil := range map[string]func(*Options){
			"wrong password":    func(o *Options) { o.Password = "hunter2" },
			"unknown authority": func(o *Options) { o.CA = "" },
			"no certificate":    func(o *Options) { o.Certificate, o.PrivateKey = "", "" },
		} {
			bad := good
			spoil(&bad)
			answer := open(t, bad).Send(t.Context(), batchOf(sized("1", 10)))
			if answer.Outcome != destinations.Broken || strings.Contains(answer.Message, "hunter2") {
				t.Errorf("%s, %s: got %+v", mechanism, name, answer)
			}
		}
	}
}

func TestBadOptions(t *testing.T) {
	for want, spoil := range map[string]func(*Options){
		"list of addresses": func(o *Options) { o.Brokers = []string{"kafka://me:hunter2@a:9092"} },
		"topic's name":      func(o *Options) { o.Topic = "a b" },
		"max_message_bytes": func(o *Options) { o.MaxMessageBytes = 1 << 30 },
		"only over TLS":     func(o *Options) { o.CA = "ca.pem" },
		"not its path":      func(o *Options) { o.TLS, o.CA = true, "ca.pem" },
		"belong together":   func(o *Options) { o.TLS, o.PrivateKey = true, "hunter2" },
		"a password":        func(o *Options) { o.Mechanism = "plain" },
		"no mechanism":      func(o *Options) { o.Mechanism, o.Username, o.Password = "gssapi", "me", "hunter2" },
	} {
		options := Options{Brokers: []string{"127.0.0.1:1"}, Topic: "users"}
		spoil(&options)
		if _, err := New(options); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}
