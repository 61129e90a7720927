// Package digest has the encodings of a value that templates and expressions share.
package digest

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
)

// Functions work on a text's UTF-8 bytes. A hash comes in lower-case hex. The
// weak ones are here because APIs name records by them.
var Functions = map[string]func(string) string{
	"md5":    func(text string) string { return fmt.Sprintf("%x", md5.Sum([]byte(text))) },
	"sha1":   func(text string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(text))) },
	"sha256": func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) },
	"base64": func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) },
}
