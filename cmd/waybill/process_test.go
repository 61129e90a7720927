package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// patience bounds every wait. Only a test that fails ever reaches it.
const patience = 90 * time.Second

// testAPIKey is in $WAYBILL_API_KEY for every process.
const testAPIKey = "test-key-0123456789abcdef"

// folder is a temporary working folder in which the program runs.
type folder struct {
	t   testing.TB
	Dir string
	// Env is added to each process's environment, as NAME=value.
	Env []string
}

// newFolder writes config, unless it is empty, as waybill.yaml.
func newFolder(t testing.TB, config string) *folder {
	t.Helper()
	f := &folder{t: t, Dir: t.TempDir()}
	if config != "" {
		f.Write("waybill.yaml", config)
	}
	return f
}

func (f *folder) Path(name string) string { return filepath.Join(f.Dir, name) }

// Write replaces a file at once, so that no reader sees half of it.
func (f *folder) Write(name, content string) {
	f.t.Helper()
	path := f.Path(name)
	must(f.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(f.t, os.WriteFile(path+".tmp", []byte(content), 0o600))
	must(f.t, os.Rename(path+".tmp", path))
}

func (f *folder) Read(name string) string {
	f.t.Helper()
	content, err := os.ReadFile(f.Path(name))
	must(f.t, err)
	return string(content)
}

// Run runs a command to its end, whatever its exit code.
func (f *folder) Run(args ...string) result {
	f.t.Helper()
	return f.Start(args...).Wait()
}

// OK runs a command that must exit with 0.
func (f *folder) OK(args ...string) result {
	f.t.Helper()
	return f.Run(args...).Exits(0)
}

// Start starts a command, which is killed when the test ends.
func (f *folder) Start(args ...string) *process {
	f.t.Helper()
	p := &process{t: f.t, ended: make(chan struct{}), command: exec.CommandContext(f.t.Context(), binary(f.t), args...)}
	p.command.Dir, p.command.Stdout, p.command.Stderr = f.Dir, &p.stdout, &p.stderr
	// Without this setting a program built with -race sleeps for a second as it exits.
	p.command.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0", "WAYBILL_API_KEY="+testAPIKey), f.Env...)
	must(f.t, p.command.Start())
	go func() {
		defer close(p.ended)
		_ = p.command.Wait() // Wait reports the exit code.
	}()
	f.t.Cleanup(func() {
		<-p.ended
		if strings.Contains(p.Logs(), "WARNING: DATA RACE") {
			f.t.Errorf("waybill %q met a data race:\n%s", args, p.Logs())
		}
	})
	return p
}

// process is a command under way.
type process struct {
	t              testing.TB
	command        *exec.Cmd
	stdout, stderr sharedBuffer
	ended          chan struct{}
}

// Output and Logs are what has come so far on standard output and error.
func (p *process) Output() string { return p.stdout.String() }
func (p *process) Logs() string   { return p.stderr.String() }

// Signal does nothing to a process that has ended.
func (p *process) Signal(signal os.Signal) { _ = p.command.Process.Signal(signal) }

func (p *process) Ended() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

func (p *process) Wait() result {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.Signal(syscall.SIGQUIT)
		<-p.ended
		p.t.Fatalf("waybill %q did not end:\n%s%s", p.command.Args[1:], p.Output(), p.Logs())
	}
	return result{p.t, p.command.Args[1:], p.command.ProcessState.ExitCode(), p.Output(), p.Logs()}
}

// Kill sends SIGKILL and Stop SIGTERM; both wait for the end.
func (p *process) Kill() result { p.t.Helper(); p.Signal(os.Kill); return p.Wait() }
func (p *process) Stop() result { p.t.Helper(); p.Signal(syscall.SIGTERM); return p.Wait() }

// Until waits for a condition, and fails if the process ends first.
func (p *process) Until(what string, holds func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		ended := p.Ended()
		if holds() {
			return
		}
		if ended || time.Now().After(deadline) {
			p.t.Fatalf("waited in vain until %s (process ended: %t):\n%s%s", what, ended, p.Output(), p.Logs())
		}
	}
}

// UntilLogged waits for a text on standard error.
func (p *process) UntilLogged(text string) {
	p.t.Helper()
	p.Until("the log says "+text, func() bool { return strings.Contains(p.Logs(), text) })
}

// result is a command that has ended. Code is -1 if a signal ended it.
type result struct {
	t              testing.TB
	args           []string
	Code           int
	Stdout, Stderr string
}

func (r result) Exits(code int) result {
	r.t.Helper()
	if r.Code != code {
		r.t.Fatalf("waybill %q exited with %d, want %d:\n%s%s", r.args, r.Code, code, r.Stdout, r.Stderr)
	}
	return r
}

// Says requires each text on standard output or error.
func (r result) Says(texts ...string) result {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.Stdout+r.Stderr, text) {
			r.t.Fatalf("waybill %q does not say %q:\n%s%s", r.args, text, r.Stdout, r.Stderr)
		}
	}
	return r
}

// JSON decodes standard output, which must be exactly one document.
func (r result) JSON(into any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), into); err != nil {
		r.t.Fatalf("waybill %q: %v:\n%s%s", r.args, err, r.Stdout, r.Stderr)
	}
}

// server is a running `waybill serve`.
type server struct {
	*process
	URL, Key string
}

// Serve starts a server and waits until it serves. The config should say
// `server: {listen: "127.0.0.1:0"}`, with `api_key: "${WAYBILL_API_KEY}"` or,
// if the state is in .waybill, with no key.
func (f *folder) Serve(args ...string) *server {
	f.t.Helper()
	s := &server{process: f.Start(append([]string{"serve"}, args...)...), Key: testAPIKey}
	s.Until("it serves", func() bool {
		for line := range strings.Lines(s.Logs()) {
			var entry struct{ Msg, URL string }
			if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == "serving" {
				s.URL = entry.URL
			}
		}
		return s.URL != ""
	})
	if generated, err := os.ReadFile(f.Path(".waybill/api_key")); err == nil {
		s.Key = strings.TrimSpace(string(generated))
	}
	return s
}

// Call calls the API with a JSON body or none, and returns the status. Unless
// into is nil it gets the answer's data, or the whole answer if that is an error.
func (s *server) Call(method, path, body string, into any) int {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.URL+path, strings.NewReader(body))
	must(s.t, err)
	request.Header = http.Header{"X-Api-Key": {s.Key}, "Content-Type": {"application/json"}}
	request.Close = true
	response, err := (&http.Client{Timeout: patience}).Do(request)
	must(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(s.t, err)
	if into != nil {
		if response.StatusCode < http.StatusBadRequest {
			into = &struct{ Data any }{into}
		}
		if err := json.Unmarshal(answer, into); err != nil {
			s.t.Fatalf("%s %s: %v: %d %s", method, path, err, response.StatusCode, answer)
		}
	}
	return response.StatusCode
}

type sharedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *sharedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *sharedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
