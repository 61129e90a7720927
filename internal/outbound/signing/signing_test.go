package signing

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

func TestOfficialLibraryVerifiesEachSecret(t *testing.T) {
	secrets := []string{"whsec_b2xkLXNlY3JldA==", "whsec_bmV3LXNlY3JldA=="}
	signer, err := New("", secrets, nil)
	if err != nil {
		t.Fatal(err)
	}
	body, header := []byte(`{"name":"é<&>🚚"}`), http.Header{}
	if err := signer.Sign(header, "id-1", time.Now(), body); err != nil {
		t.Fatal(err)
	}
	for secret, valid := range map[string]bool{secrets[0]: true, secrets[1]: true, "whsec_b3RoZXI=": false} {
		verifier, _ := standardwebhooks.NewWebhook(secret)
		if err := verifier.Verify(body, header); (err == nil) != valid {
			t.Errorf("%s: %v", secret, err)
		}
	}
}

func TestPrequelGetsItsKeyWhenNeededUntilItHasOne(t *testing.T) {
	key, _ := rsa.GenerateKey(rand.Reader, 1024)
	calls := 0
	signer, err := New("", nil, func() (*rsa.PrivateKey, error) {
		if calls++; calls == 1 {
			return nil, errors.New("store is down")
		}
		return key, nil
	})
	if err != nil || calls != 0 {
		t.Fatalf("%v after %d calls", err, calls)
	}
	body, header := []byte("{}"), http.Header{}
	now := time.Date(2026, 1, 2, 4, 4, 5, 0, time.FixedZone("", 3600))
	for attempt := range 3 {
		if err := signer.Sign(header, "id", now, body); (err != nil) != (attempt == 0) {
			t.Fatalf("attempt %d: %v", attempt, err)
		}
	}
	signed, digest := sha256.Sum256([]byte("2026-01-02T03:04:05Z.{}")), sha256.Sum256(body)
	signature, _ := hex.DecodeString(header.Get("X-Prequel-Webhook-Signature"))
	if err := rsa.VerifyPKCS1v15(&key.PublicKey, crypto.SHA256, signed[:], signature); err != nil {
		t.Error(err)
	}
	if calls != 2 || header.Get("X-Prequel-Webhook-Timestamp") != "2026-01-02T03:04:05Z" ||
		header.Get("X-Prequel-Webhook-Digest") != hex.EncodeToString(digest[:]) {
		t.Errorf("%d calls, %v", calls, header)
	}
}

func TestNewRefusesWithoutQuotingTheSecret(t *testing.T) {
	for _, c := range [][]string{{Standard}, {Standard, "hunter2!"}, {Standard, "whsec_"}, {Prequel}, {"md5"}} {
		if _, err := New(c[0], c[1:], nil); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v: %v", c, err)
		}
	}
}
