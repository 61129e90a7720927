// Package keys holds the keys that Waybill makes for itself. Each is made on
// first use and kept in the control store, so every node has the same.
package keys

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/waybill/waybill/internal/store/control"
)

// Ring is safe for concurrent use.
type Ring struct {
	store control.Store

	mu      sync.Mutex
	root    []byte
	signing *rsa.PrivateKey
}

// NewRing reads nothing until a key is asked for.
func NewRing(store control.Store) *Ring { return &Ring{store: store} }

func (r *Ring) secret(name string, generate func() (string, error)) (value string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	err = r.store.View(ctx, func(tx *control.Tx) error { value = tx.Secret(name); return nil })
	if err != nil || value != "" {
		return value, err
	}
	if value, err = generate(); err != nil {
		return "", err
	}
	err = r.store.Update(ctx, func(tx *control.Tx) error { value = tx.AddSecret(name, value); return nil })
	return value, err
}

// Signing returns the key of the prequel signature scheme.
func (r *Ring) Signing() (*rsa.PrivateKey, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.signing != nil {
		return r.signing, nil
	}
	stored, err := r.secret("signing_key", func() (string, error) {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		if err != nil {
			return "", err
		}
		return string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})), nil
	})
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode([]byte(stored))
	if block == nil {
		return nil, errors.New("the stored signing key is damaged; restore the state from a backup")
	}
	r.signing, err = x509.ParsePKCS1PrivateKey(block.Bytes)
	return r.signing, err
}

// PublicPEM returns what receivers verify prequel signatures with.
func (r *Ring) PublicPEM() (string, error) {
	key, err := r.Signing()
	if err != nil {
		return "", err
	}
	encoded, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: encoded})), err
}

// Derive returns the HMAC key for one purpose.
func (r *Ring) Derive(purpose string) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.root == nil {
		stored, err := r.secret("root_key", func() (string, error) { return rand.Text() + rand.Text(), nil })
		if err != nil {
			return nil, err
		}
		r.root = []byte(stored)
	}
	return sum(r.root, purpose), nil
}

func sum(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// AckTokens makes and checks the tokens that let a receiver acknowledge one
// batch. A token names its stream, so nothing is stored for a batch.
type AckTokens struct{ key []byte }

// AckTokens returns the ring's.
func (r *Ring) AckTokens() (AckTokens, error) {
	key, err := r.Derive("acknowledgements")
	return AckTokens{key}, err
}

// Make returns a batch's token.
func (a AckTokens) Make(stream, batch string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(stream)) + "." + encode(sum(a.key, stream+"\x00"+batch))
}

// Check returns the stream of a batch, if the token is that batch's.
func (a AckTokens) Check(token, batch string) (stream string, ok bool) {
	named, _, _ := strings.Cut(token, ".")
	name, err := base64.RawURLEncoding.DecodeString(named)
	return string(name), err == nil && hmac.Equal([]byte(token), []byte(a.Make(string(name), batch)))
}
