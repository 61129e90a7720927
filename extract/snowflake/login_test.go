package snowflake

import (
	"bytes"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/youmark/pkcs8"
)

func TestKeyPairs(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	for passphrase, kind := range map[string]string{"": "PRIVATE KEY", "open": "ENCRYPTED PRIVATE KEY"} {
		packed, err := pkcs8.MarshalPrivateKey(key, []byte(passphrase), nil)
		must(t, err)
		s := newServer(t, object{"name": "A", "type": "text"})
		o := s.options()
		o.Password, o.Passphrase = "", passphrase
		o.PrivateKey = strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: packed})), "\n", "\r\n")
		_, _, err = s.read(t, o, nil)
		must(t, err)

		token := strings.Split(s.login.Token, ".")
		claims, _ := base64.RawURLEncoding.DecodeString(token[1])
		signature, _ := base64.RawURLEncoding.DecodeString(token[2])
		sum := sha256.Sum256([]byte(token[0] + "." + token[1]))
		must(t, rsa.VerifyPKCS1v15(&key.PublicKey, crypto.SHA256, sum[:], signature))
		if !strings.Contains(string(claims), `"sub":"ACME-EU.ME"`) {
			t.Errorf("the claims are %s", claims)
		}
		if !slices.Equal(s.login.Environment.Platform, []string{"disabled"}) || s.login.Parameters["ROWS_PER_RESULTSET"] != "0" {
			t.Errorf("logged in with %+v, %v", s.login.Environment, s.login.Parameters)
		}
		if o.Passphrase = "wrong"; passphrase != "" {
			if _, err := New(o); err == nil || !strings.Contains(err.Error(), "passphrase") {
				t.Errorf("a wrong passphrase gave %v", err)
			}
		}
	}
}

func TestAKeyThatIsDamagedOrTooDearIsRefused(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	must(t, err)
	pack := func(kdf pkcs8.KDFOpts) []byte {
		packed, err := pkcs8.MarshalPrivateKey(key, []byte("open"), &pkcs8.Opts{Cipher: pkcs8.AES256CBC, KDFOpts: kdf})
		must(t, err)
		return packed
	}
	good := pack(pkcs8.PBKDF2Opts{SaltSize: 8, IterationCount: 0x010203, HMACHash: crypto.SHA256})
	var parts struct {
		Scheme asn1.RawValue
		Data   []byte
	}
	_, err = asn1.Unmarshal(good, &parts)
	must(t, err)
	parts.Data = parts.Data[1:]
	short, err := asn1.Marshal(parts)
	must(t, err)
	for want, packed := range map[string][]byte{
		"rounds":        bytes.Replace(good, []byte{2, 3, 1, 2, 3}, []byte{2, 3, 0x7f, 2, 3}, 1),
		"PBKDF2":        pack(pkcs8.ScryptOpts{SaltSize: 8, CostParameter: 2, BlockSize: 1, ParallelizationParameter: 1}),
		"does not open": short,
	} {
		_, err := parseKey(string(pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: packed})), "open")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}

// refuser notes where it was asked to connect, and connects nowhere.
type refuser struct{ asked []string }

var errRefused = errors.New("the address is not allowed")

func (r *refuser) DialContext(_ context.Context, _, address string) (net.Conn, error) {
	r.asked = append(r.asked, address)
	return nil, errRefused
}

func TestTheDialerIsAskedForTheAccountsHost(t *testing.T) {
	for account, want := range map[string]string{
		"Acme-EU":                        "acme-eu.snowflakecomputing.com:443",
		"xy12345.eu-west-1":              "xy12345.eu-west-1.snowflakecomputing.com:443",
		"acme-eu.snowflakecomputing.com": "acme-eu.snowflakecomputing.com:443",
		"other.example":                  "other.example.snowflakecomputing.com:443",
	} {
		dialer := &refuser{}
		_, err := Tables(t.Context(), Options{URL: "snowflake://me:hunter2@" + account + "/shop", Dialer: dialer, Untrusted: true})
		if !errors.Is(err, errRefused) || !slices.Equal(dialer.asked, []string{want}) {
			t.Errorf("%s: asked for %q: %v", account, dialer.asked, err)
		}
	}
}

func TestBadOptions(t *testing.T) {
	const good = "snowflake://me:hunter2@acme/shop"
	for o, want := range map[Options]string{
		{URL: "snowflake://me:hunter2@acme"}:                          "DATABASE",
		{URL: "snowflake://acme/shop", Password: "hunter2"}:           "USER",
		{URL: "snowflake://me:1/hunter2@acme/shop"}:                   "percent-encode",
		{URL: "snowflake://me@acme/shop"}:                             "private_key or password",
		{URL: good, PrivateKey: "hunter2"}:                            "not both",
		{URL: "snowflake://me@acme/shop", PrivateKey: "hunter2.p8"}:   "not its path",
		{URL: good + "?authenticator=externalbrowser"}:                "no parameter",
		{URL: good + "?endpoint=127.0.0.1:1"}:                         "endpoint must be",
		{URL: good + "?endpoint=http://127.0.0.1:1", Untrusted: true}: `no parameter "endpoint"`,
	} {
		o.Table = "users"
		if _, err := New(o); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v; want %q", o.URL, err, want)
		}
	}
}
