// Package secret decides what must not be shown, and masks it.
package secret

// Text is text that must not be shown. It prints masked; convert it to a
// string to use it.
type Text string

// Mask stands in place of a secret.
const Mask = "[secret]"

func (Text) String() string { return Mask }

// GoString masks the secret under %#v.
func (Text) GoString() string { return Mask }

// MarshalText masks the secret in JSON and in logs.
func (Text) MarshalText() ([]byte, error) { return []byte(Mask), nil }
