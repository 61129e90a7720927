package config

// Secret is text that must not be shown. It prints masked; convert it to a
// string to use it.
type Secret string

const mask = "[secret]"

func (Secret) String() string { return mask }

// GoString masks the secret under %#v.
func (Secret) GoString() string { return mask }

// MarshalText masks the secret in JSON and in logs.
func (Secret) MarshalText() ([]byte, error) { return []byte(mask), nil }
