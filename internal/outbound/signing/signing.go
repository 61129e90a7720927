// Package signing signs requests, so that a receiver can tell that they are
// ours and unchanged.
package signing

import (
	"crypto"
	"crypto/hmac"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// The signature schemes.
const (
	Standard = "standard"
	Prequel  = "prequel"
	None     = "none"
)

// Signer adds the headers of one scheme. It is safe for concurrent use.
type Signer struct {
	scheme  string
	secrets [][]byte
	macs    sync.Pool // of *[]hash.Hash, one for each secret

	fetchKey func() (*rsa.PrivateKey, error)
	mu       sync.Mutex
	key      *rsa.PrivateKey
	onRSA    atomic.Int64
}

// New returns a Signer. An empty scheme is Standard if there are secrets, and
// otherwise Prequel, which calls key when it first signs.
func New(scheme string, secrets []string, key func() (*rsa.PrivateKey, error)) (*Signer, error) {
	if scheme == "" {
		scheme = Prequel
		if len(secrets) > 0 {
			scheme = Standard
		}
	}
	s := &Signer{scheme: scheme, fetchKey: key}
	s.macs.New = func() any {
		macs := make([]hash.Hash, len(s.secrets))
		for i, secret := range s.secrets {
			macs[i] = hmac.New(sha256.New, secret)
		}
		return &macs
	}
	switch scheme {
	case Standard:
		if len(secrets) == 0 {
			return nil, errors.New("signature standard needs a secret")
		}
		for _, secret := range secrets {
			decoded, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(strings.TrimSpace(secret), "whsec_"))
			if err != nil || len(decoded) == 0 {
				return nil, errors.New(`a secret must be whsec_ followed by base64; make one with: echo "whsec_$(openssl rand -base64 32)"`)
			}
			s.secrets = append(s.secrets, decoded)
		}
	case Prequel:
		if key == nil {
			return nil, errors.New("signature prequel needs an RSA key; give one, or a secret, or choose signature none")
		}
	case None:
	default:
		return nil, fmt.Errorf("unknown signature %q; use standard, prequel or none", scheme)
	}
	return s, nil
}

// NewSecret returns a random secret for the scheme Standard.
func NewSecret() string {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // It never fails.
	return "whsec_" + base64.StdEncoding.EncodeToString(key)
}

// Metered is a destination that knows what signing has cost it.
type Metered interface {
	// TimeOnRSA adds up the time that its RSA signatures have taken.
	TimeOnRSA() time.Duration
}

// TimeOnRSA implements Metered.
func (s *Signer) TimeOnRSA() time.Duration { return time.Duration(s.onRSA.Load()) }

// Sign sets the signature headers for a body, replacing any earlier ones.
// id is the same on every attempt to send one message.
func (s *Signer) Sign(header http.Header, id string, now time.Time, body []byte) error {
	switch s.scheme {
	case Standard:
		s.signStandard(header, id, now, body)
	case Prequel:
		return s.signPrequel(header, now, body)
	}
	return nil
}

func (s *Signer) signStandard(header http.Header, id string, now time.Time, body []byte) {
	timestamp := strconv.FormatInt(now.Unix(), 10)
	prefix := []byte(id + "." + timestamp + ".")
	signatures := make([]byte, 0, 128)
	macs := s.macs.Get().(*[]hash.Hash)
	defer s.macs.Put(macs)
	for _, mac := range *macs {
		mac.Reset()
		mac.Write(prefix)
		mac.Write(body)
		signatures = base64.StdEncoding.AppendEncode(append(signatures, " v1,"...), mac.Sum(nil))
	}
	values := []string{id, timestamp, string(signatures[1:])}
	header["Webhook-Id"] = values[0:1:1]
	header["Webhook-Timestamp"] = values[1:2:2]
	header["Webhook-Signature"] = values[2:3:3]
}

func (s *Signer) signPrequel(header http.Header, now time.Time, body []byte) error {
	key, err := s.privateKey()
	if err != nil {
		return fmt.Errorf("get the signing key: %w", err)
	}
	timestamp := now.UTC().Format(time.RFC3339)
	signed := sha256.New()
	signed.Write([]byte(timestamp + "."))
	signed.Write(body)
	started := time.Now()
	signature, err := rsa.SignPKCS1v15(nil, key, crypto.SHA256, signed.Sum(nil))
	s.onRSA.Add(int64(time.Since(started)))
	if err != nil {
		return fmt.Errorf("sign the request: %w", err)
	}
	digest := sha256.Sum256(body)
	header.Set("X-Prequel-Webhook-Timestamp", timestamp)
	header.Set("X-Prequel-Webhook-Signature", hex.EncodeToString(signature))
	header.Set("X-Prequel-Webhook-Digest", hex.EncodeToString(digest[:]))
	return nil
}

// privateKey remembers the key but not a failure to get it, which may pass.
func (s *Signer) privateKey() (*rsa.PrivateKey, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.key == nil {
		key, err := s.fetchKey()
		if err != nil {
			return nil, err
		}
		s.key = key
	}
	return s.key, nil
}
