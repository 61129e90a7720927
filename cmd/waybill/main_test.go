package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestMain lets the test binary stand in for the program: testscript puts it
// on the PATH as waybill, and under that name it runs main.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"waybill": main})
}

// binary is the program under test: the one that WAYBILL_BINARY names, or else
// this test binary.
func binary(t testing.TB) string {
	t.Helper()
	path, err := exec.LookPath("waybill")
	if built := os.Getenv("WAYBILL_BINARY"); built != "" {
		path, err = filepath.Abs(built)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}
