// Package artifacts keeps batch files behind expiring links, in a bucket or in
// a folder that the server serves.
package artifacts

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"time"
)

// DefaultTTL is how long a link lasts when no other time is given.
const DefaultTTL = 24 * time.Hour

const prefix = "waybill-"

// A file's name holds the Unix time at which its link expires, so that stores
// with different lifetimes can share a place, with each other and with the
// user's own files. It also holds a hash of its provider, unless the first
// release made it.
var ownName = regexp.MustCompile(`^` + prefix + `(\d{1,18})-(?:([0-9a-f]{16})-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\.(?:jsonl|csv|parquet)$`)

// grace lets a download that began just before its link expired finish.
const grace = 10 * time.Minute

// lifetime names files and tells when they may go.
type lifetime struct {
	ttl time.Duration
	now func() time.Time
}

func newLifetime(ttl time.Duration, now func() time.Time) lifetime {
	if now == nil {
		now = time.Now
	}
	return lifetime{cmp.Or(ttl, DefaultTTL), now}
}

// fileName refuses a name that Prune would not know for one of ours.
func (l lifetime) fileName(provider, name string) (string, error) {
	file := fmt.Sprintf("%s%d-%s-%s", prefix, l.now().Add(l.ttl).Unix(), tag(provider), name)
	if !ownName.MatchString(file) {
		return "", fmt.Errorf("%q is not a batch's id with the extension of a format", name)
	}
	return file, nil
}

func tag(provider string) string {
	sum := sha256.Sum256([]byte(provider))
	return hex.EncodeToString(sum[:8])
}

// belongsTo tells a provider's files from all others.
func belongsTo(provider string) func(file string) bool {
	wanted := tag(provider)
	return func(file string) bool {
		match := ownName.FindStringSubmatch(file)
		return match != nil && match[2] == wanted
	}
}

// expiry reports false for a file that is not ours.
func expiry(file string) (time.Time, bool) {
	match := ownName.FindStringSubmatch(file)
	if match == nil {
		return time.Time{}, false
	}
	seconds, err := strconv.ParseInt(match[1], 10, 64)
	return time.Unix(seconds, 0), err == nil
}

func (l lifetime) mayRemove(file string) bool {
	expires, ok := expiry(file)
	return ok && l.now().After(expires.Add(grace))
}
