package sourcetest

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/outbound/sshclient"
	"github.com/waybill/waybill/internal/outbound/tunnel"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

// Options has the fields of the Options of each database at a host and port.
type Options = struct {
	URL, Table, SQL string
	TLS             extract.TLS
	Dialer          extract.Dialer
	Untrusted       bool
}

// With returns the Open of sources that have these options beside its own.
func With[O ~Options](open func(O) (extract.Source, error), o Options) Open {
	return func(url, table, sql string) (extract.Source, error) {
		o := o
		o.URL, o.Table, o.SQL = url, table, sql
		return open(O(o))
	}
}

// Routes tests the ways to an engine's server: a dialer, an untrusted URL and a
// tunnel. Refused lists query parameters that an untrusted URL may not have.
func Routes[O ~Options](t *testing.T, open func(O) (extract.Source, error), e Engine, refused ...string) {
	with := func(o Options) Engine {
		routed := e
		routed.Open = With(open, o)
		return routed
	}
	t.Run("dialer", func(t *testing.T) { dialer(t, with) })
	t.Run("untrusted", func(t *testing.T) { with(Options{Untrusted: true}).refusals(t, refused) })
	t.Run("tunnel", func(t *testing.T) { tunnelled(t, with) })
}

// alias is a dialer that knows one name, which no resolver does.
type alias struct {
	t            *testing.T
	name, server string
	dials        atomic.Int32
}

func (a *alias) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if network != "tcp" || address != a.name {
		a.t.Errorf("asked for %s %s, want %s", network, address, a.name)
		return nil, errors.New("not known")
	}
	a.dials.Add(1)
	return new(net.Dialer).DialContext(ctx, network, a.server)
}

func dialer(t *testing.T, with func(Options) Engine) {
	at, _ := url.Parse(with(Options{}).URL)
	a := &alias{t: t, name: "db.invalid:1234", server: at.Host}
	at.Host, at.RawQuery = a.name, ""
	if at.User == nil {
		at.User = url.User("default")
	}
	e := with(Options{Dialer: a, Untrusted: true})
	e.URL = at.String()
	e.wholeTable(t)
	e.cancelled(t)
	if a.dials.Load() < 2 {
		t.Errorf("%d dials for two reads", a.dials.Load())
	}
}

func (e Engine) cancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := e.stream(ctx, e.URL, e.Endless, func() error { cancel(); return nil }); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled read gave %v", err)
	}
}

// refusals connects to nothing: New must refuse.
func (e Engine) refusals(t *testing.T, parameters []string) {
	scheme, _, _ := strings.Cut(e.URL, "://")
	good := scheme + "://user:hunter2@db.invalid:1234/app"
	if _, err := e.Open(good, "t", ""); err != nil {
		t.Fatal(err)
	}
	bad := []string{
		"host=db.invalid user=u password=hunter2", "u:hunter2@tcp(db.invalid)/app", "u:hunter2@unix(/nowhere)/app",
		scheme + "://u:hunter2@/app", scheme + "://db.invalid/app", scheme + "://u:hunter2@%2Fnowhere/app",
		scheme + "://u:hunter2@a.invalid,b.invalid/app", scheme + "://u:hunter2@a.invalid:1,b.invalid:2/app", good + "%00x",
	}
	for _, parameter := range parameters {
		bad = append(bad, good+"?"+parameter, good+fmt.Sprintf("?%%%X%s", parameter[0], parameter[1:]), good+"?;"+parameter)
	}
	for _, raw := range bad {
		if _, err := e.Open(raw, "t", ""); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", raw, err)
		}
	}
}

func tunnelled(t *testing.T, with func(Options) Engine) {
	bastion := testserver.SSH(t)
	link := testserver.Proxy(t, bastion.Address)
	guard := &alias{t: t, name: "bastion.invalid:22", server: link.Addr}
	through, err := tunnel.New("ssh://"+bastion.User+"@bastion.invalid",
		sshclient.Options{PrivateKey: bastion.PrivateKey, HostKey: bastion.HostKey(0), Dial: guard.DialContext})
	if err != nil {
		t.Fatal(err)
	}
	e := with(Options{Dialer: through})
	e.wholeTable(t)
	e.cancelled(t)
	link.WaitIdle() // hangs if a login was kept

	rows := 0
	err = e.stream(t.Context(), e.URL, e.Endless, func() error {
		if rows++; rows == 1000 {
			link.Cut()
		}
		return nil
	})
	if err == nil || rows < 1000 {
		t.Errorf("a tunnel that dropped gave %d rows and %v", rows, err)
	}
	link.Mend()
	e.wholeTable(t)
}

// ServerCA returns the certificate of the test servers, as PEM.
func ServerCA(t *testing.T) string {
	t.Helper()
	content, err := os.ReadFile(testserver.CAFile(t))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// Stranger returns a certificate for 127.0.0.1 that signs itself, with its key.
func Stranger(t *testing.T) extract.TLS {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "stranger"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		t.Fatal(err)
	}
	text := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
	return extract.TLS{CA: text, Certificate: text, PrivateKey: string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))}
}
