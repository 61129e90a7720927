package testserver

import (
	"net/url"
	"testing"
)

// GCS returns the address of fake-gcs-server.
func GCS(t testing.TB) url.URL {
	t.Helper()
	return address(t, "gcs")
}

// Azure returns the address of an account on Azurite, with its name and key as
// the user and password.
func Azure(t testing.TB) url.URL {
	t.Helper()
	return address(t, "azure")
}
