package testserver

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// Private starts servers for one test alone, with scripts/test-servers at a
// path, and has this package hand out databases on them. The function that it
// returns restarts one, keeping its data.
func Private(t *testing.T, script string, servers ...string) (restart func(server string)) {
	t.Helper()
	dir, err := os.MkdirTemp("", "waybill-private-") // PostgreSQL's user could not enter t.TempDir.
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("WAYBILL_TEST_DIR", dir)
	t.Setenv("WAYBILL_TEST_PORT_OFFSET", fmt.Sprint(10+rand.N(800)))
	run := func(action string, servers ...string) string {
		output, err := exec.CommandContext(context.Background(), script, append([]string{action}, servers...)...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s %s: %v\n%s", action, servers, err, output)
		}
		return string(output)
	}
	t.Cleanup(func() {
		run("stop", servers...)
		_ = os.RemoveAll(dir)
	})
	run("start", servers...)
	for line := range strings.Lines(run("env", servers...)) {
		name, value, _ := strings.Cut(strings.TrimPrefix(line, "export "), "=")
		t.Setenv(name, strings.Trim(value, "'\n"))
	}
	return func(server string) { run("restart", server) }
}
