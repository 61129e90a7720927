package keys

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/outbound/durable"
)

// Vault encrypts the credentials of sources made by API, with XChaCha20-Poly1305.
// Its keys, unlike a Ring's, are never in the control store, and so in no backup.
type Vault struct {
	// configured are in base64, the newest first.
	configured []config.Secret
	// file holds the key that a state folder makes for itself; a cluster has none.
	file string
	own  func() []byte
}

// VaultFile is the name of that file.
const VaultFile = "encryption_key"

var (
	// ErrNoKey means that there is nothing to encrypt with.
	ErrNoKey = errors.New("a cluster has no folder to keep a key in, so credentials cannot be stored until the operator sets server.encryption_key")
	// ErrLocked means that none of the keys opens a text.
	ErrLocked = errors.New("its credentials were encrypted with a key that is no longer here; give them again")
)

// NewVault reads nothing until it is used.
func NewVault(c *config.Config) *Vault {
	v := &Vault{configured: c.Server.EncryptionKeys}
	if c.State.Dir != "" {
		v.file = filepath.Join(c.State.Dir, VaultFile)
	}
	var known atomic.Pointer[[]byte]
	v.own = func() []byte {
		if known.Load() == nil {
			if text, err := os.ReadFile(v.file); err == nil {
				known.Store(new(decodeKey(string(text))))
			}
		}
		return *cmp.Or(known.Load(), new([]byte))
	}
	return v
}

func decodeKey(text string) []byte {
	key, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(text)) // The cipher refuses a wrong size.
	return key
}

// keys has the folder's own last, so that a configured key can take over from it.
func (v *Vault) keys() (keys [][]byte) {
	for _, text := range v.configured {
		keys = append(keys, decodeKey(string(text)))
	}
	if own := v.own(); own != nil {
		keys = append(keys, own)
	}
	return keys
}

// Rotating reports whether there is more than one key.
func (v *Vault) Rotating() bool { return len(v.keys()) > 1 }

// Seal encrypts a text that only Open with the same owner can read. It is
// called within an update of control, so that no two make the folder's key at once.
func (v *Vault) Seal(owner string, text []byte) ([]byte, error) {
	if len(v.keys()) == 0 {
		if err := v.makeKey(); err != nil {
			return nil, err
		}
	}
	aead, err := chacha20poly1305.NewX(slices.Concat(v.keys(), [][]byte{nil})[0])
	if err != nil {
		return nil, fmt.Errorf("the file %s in the state folder does not hold 32 bytes in base64", VaultFile)
	}
	nonce := make([]byte, aead.NonceSize())
	rand.Read(nonce)
	return aead.Seal(nonce, nonce, text, []byte(owner)), nil
}

// makeKey is durable, since what the key seals is about to be.
func (v *Vault) makeKey() error {
	if v.file == "" {
		return ErrNoKey
	}
	if _, err := os.Stat(v.file); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the file %s in the state folder cannot be read", VaultFile)
	}
	key := make([]byte, chacha20poly1305.KeySize)
	rand.Read(key)
	return durable.Write(v.file, strings.NewReader(base64.StdEncoding.EncodeToString(key)+"\n"))
}

// Open also reports whether the text should be sealed again, with the newest key.
func (v *Vault) Open(owner string, sealed []byte) (text []byte, outdated bool, err error) {
	for i, key := range v.keys() {
		aead, err := chacha20poly1305.NewX(key)
		if err != nil || len(sealed) < aead.NonceSize() {
			continue
		}
		if text, err := aead.Open(nil, sealed[:aead.NonceSize()], sealed[aead.NonceSize():], []byte(owner)); err == nil {
			return text, i > 0, nil
		}
	}
	return nil, false, ErrLocked
}
