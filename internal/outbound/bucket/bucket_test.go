package bucket

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/waybill/waybill/internal/testkit/testserver"
)

func TestSignedURLServesTheObject(t *testing.T) {
	server := testserver.S3(t)
	b, err := Open(t.Context(), "s3://"+server.Name+"/out/?region=us-east-1&endpoint="+server.Endpoint,
		Credentials{AccessKeyID: server.AccessKey, SecretAccessKey: server.SecretKey})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	if err := b.WriteAll(t.Context(), "a b.txt", []byte("hello"), nil); err != nil {
		t.Fatal(err)
	}
	signed, err := b.SignedURL(t.Context(), "a b.txt", nil)
	if err != nil || !strings.HasPrefix(signed, server.Endpoint+"/"+server.Name+"/out/a%20b.txt?") {
		t.Fatal(signed, err)
	}
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, signed, nil)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); string(body) != "hello" {
		t.Errorf("got %s", body)
	}
}

// Signing with a key needs no request.
func TestKeysSignURLs(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	if err != nil {
		t.Fatal(err)
	}
	account, _ := json.Marshal(map[string]string{
		"type": "service_account", "client_email": "loader@example.com", "token_uri": "http://127.0.0.1:1/token",
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
	})
	c := Credentials{ServiceAccountJSON: string(account), AccountName: "acme", AccountKey: "a2V5"}
	for scheme, signature := range map[string]string{"gs": "Signature=", "azblob": "sig="} {
		b, err := Open(t.Context(), scheme+"://box/out?endpoint=http://127.0.0.1:1", c)
		if err != nil {
			t.Fatal(err)
		}
		signed, err := b.SignedURL(t.Context(), "a.csv", nil)
		if err != nil || !strings.Contains(strings.ReplaceAll(signed, "%2F", "/"), "/box/out/a.csv?") || !strings.Contains(signed, signature) {
			t.Errorf("%s: %s, %v", scheme, signed, err)
		}
		b.Close()
	}
}

func TestMistakesAreNamedWithoutSecrets(t *testing.T) {
	c := Credentials{SecretAccessKey: "hunter2", ServiceAccountJSON: "hunter2", AccountName: "acme", AccountKey: "hunter2!"}
	for url, want := range map[string]string{
		"ftp://box":                                "s3://BUCKET",
		"s3://me:hunter2@box":                      "under credentials",
		"s3://box?secret=hunter2":                  `no parameter "secret"`,
		"s3://box?endpoint=localhost:9000":         "endpoint must be",
		"s3://box?path_style=yes":                  "true or false",
		"s3://box?endpoint=http://127.0.0.1:1":     "access_key_id",
		"gs://box?endpoint=http://127.0.0.1:1":     "service_account_json",
		"azblob://box?endpoint=http://127.0.0.1:1": "account_key",
	} {
		if _, err := Open(t.Context(), url, c); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v; want %q", url, err, want)
		}
	}
}
