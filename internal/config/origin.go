package config

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
)

// origin is what a config was read from.
type origin struct {
	path      string
	lookupEnv func(string) (string, bool)
	// files are the config's own, and dir is where relative paths start.
	files []string
	dir   string
	// texts has what those files, and any record schemas, held at the time.
	texts map[string][]byte
}

// text reads a file once.
func (o *origin) text(path string) (text []byte, err error) {
	if text, known := o.texts[path]; known {
		return text, nil
	}
	if text, err = readText(path); err == nil {
		o.texts[path] = text
	}
	return text, err
}

// Reread loads the config again, as it is on disk now.
func (c *Config) Reread() (*Config, error) { return Load(c.origin.path, c.origin.lookupEnv) }

// Refreshed returns the config with what its ${file:…} values hold now, or
// itself if none has changed. Edits to the config's own files are not taken up.
func (c *Config) Refreshed() (*Config, error) {
	for path, was := range c.fileValues {
		if is, err := readValue(path); err != nil || is != was {
			same := *c.origin
			same.texts = maps.Clone(same.texts)
			return loadFrom(&same)
		}
	}
	return c, nil
}

// Variables returns the environment variables that the config was read with.
func (c *Config) Variables() map[string]string { return c.variables }

// Digest is equal for two configs of the same text, if their variables give
// the same schedules.
func (c *Config) Digest() string { return c.digest }

func (o *origin) digest(datasets map[string]*Dataset) string {
	sum := sha256.New()
	for _, path := range slices.Sorted(maps.Keys(o.texts)) {
		fmt.Fprintf(sum, "%d %s", len(o.texts[path]), o.texts[path])
	}
	for _, name := range slices.Sorted(maps.Keys(datasets)) {
		fmt.Fprintf(sum, "%q", []string{datasets[name].Schedule, datasets[name].FullSchedule, datasets[name].Timezone})
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}
