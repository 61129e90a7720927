package testcloud

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
)

// GoogleToken is the token that a GoogleKey is given.
const GoogleToken = "token-of-the-test"

// RSAKey returns the same key at each call.
var RSAKey = sync.OnceValue(func() *rsa.PrivateKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		panic(err)
	}
	return key
})

// PrivateKey returns RSAKey as PEM.
func PrivateKey(t testing.TB) string {
	t.Helper()
	private, err := x509.MarshalPKCS8PrivateKey(RSAKey())
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
}

// GoogleKey returns a key file with RSAKey, whose token endpoint is on loopback.
func GoogleKey(t testing.TB) string {
	t.Helper()
	tokens := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"access_token":"`+GoogleToken+`","token_type":"Bearer","expires_in":3600}`)
	}))
	t.Cleanup(tokens.Close)
	file, err := json.Marshal(map[string]string{
		"type": "service_account", "client_email": "loader@example.com", "token_uri": tokens.URL + "/token",
		"private_key": PrivateKey(t),
	})
	must(t, err)
	return string(file)
}
