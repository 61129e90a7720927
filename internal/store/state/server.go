package state

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/waybill/waybill/internal/outbound/durable"
	"github.com/waybill/waybill/internal/store/control"
)

// Server is how a command reaches the server that owns a state folder.
type Server struct {
	URL string
	// APIKey is the generated key, or empty if there is none.
	APIKey string
}

// Advertise leaves the server's address for commands to find.
func (s *State) Advertise(url string) error {
	if s.Dir == "" {
		return nil
	}
	return writeWhole(filepath.Join(s.Dir, serverFile), url)
}

// FindServer returns a zero Server if none has advertised itself in the folder.
func FindServer(dir string) Server {
	url, _ := readLine(filepath.Join(dir, serverFile))
	key, _ := readLine(filepath.Join(dir, apiKeyFile))
	return Server{URL: url, APIKey: key}
}

// APIKeyPath is where a state folder keeps its generated key.
func APIKeyPath(dir string) string { return filepath.Join(dir, apiKeyFile) }

// GeneratedAPIKey returns the key to use when the config gives none. A folder
// makes one the first time; a cluster has one only if it was migrated with it.
func (s *State) GeneratedAPIKey(ctx context.Context) (key string, err error) {
	if s.Dir == "" {
		err = s.Control.View(ctx, func(tx *control.Tx) error { key = tx.Secret(apiKeyFile); return nil })
		if err == nil && key == "" {
			err = errors.New("a cluster has no folder to keep a generated API key in; set server.api_key")
		}
		return key, err
	}
	if key, err = readLine(APIKeyPath(s.Dir)); key != "" || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	key = "wb_" + rand.Text()
	return key, writeWhole(APIKeyPath(s.Dir), key)
}

func readLine(path string) (string, error) {
	content, err := os.ReadFile(path)
	return strings.TrimSpace(string(content)), err
}

func writeWhole(path, line string) error { return durable.Write(path, strings.NewReader(line+"\n")) }
