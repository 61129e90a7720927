package main

import (
	"database/sql"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/waybill/waybill/internal/testkit/rig"
)

// TestScripts runs testdata/script. Besides testscript's own commands there are:
//
//	exits CODE ARG...    run waybill; with --json, its output must be one document
//	answer STATUS [ID]   have $RECEIVER answer so, to all or for one record
//	received [ID...]     the records that came since last asked; -ID is a delete
//	sqlite FILE SQL      run statements
func TestScripts(t *testing.T) {
	t.Parallel()
	type receiverKey struct{}
	receiver := func(ts *testscript.TestScript) *rig.Receiver { return ts.Value(receiverKey{}).(*rig.Receiver) }
	testscript.Run(t, testscript.Params{
		Dir: filepath.Join("testdata", "script"),
		Setup: func(env *testscript.Env) error {
			r := rig.NewReceiver(t)
			env.Values[receiverKey{}] = r
			env.Setenv("RECEIVER", r.URL)
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				code := 0
				err := ts.Exec(binary(t), args[1:]...)
				if exit, ok := errors.AsType[*exec.ExitError](err); ok {
					code = exit.ExitCode()
				} else {
					ts.Check(err)
				}
				if strconv.Itoa(code) != args[0] {
					ts.Fatalf("it exited with %d", code)
				}
				if slices.Contains(args, "--json") && !json.Valid([]byte(ts.ReadFile("stdout"))) {
					ts.Fatalf("its output is not one JSON document")
				}
			},
			"answer": func(ts *testscript.TestScript, _ bool, args []string) {
				status, err := strconv.Atoi(args[0])
				ts.Check(err)
				receiver(ts).Script(func(r *rig.Request) rig.Reply {
					if len(args) > 1 && !r.Has(args[1]) {
						return rig.Reply{}
					}
					return rig.Reply{Status: status, Body: "scripted"}
				})
			},
			"received": func(ts *testscript.TestScript, _ bool, want []string) {
				if got := receivedIDs(receiver(ts).Take()); !slices.Equal(got, want) {
					ts.Fatalf("the receiver got %q", got)
				}
			},
			"sqlite": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Check(execSQLite(ts.MkAbs(args[0]), args[1]))
			},
		},
	})
}

func receivedIDs(requests []*rig.Request) []string {
	return slices.Sorted(slices.Values(rig.IDs(requests)))
}

func execSQLite(path, statements string) error {
	db, err := sql.Open("sqlite", path)
	if err != nil {
		return err
	}
	_, err = db.Exec(statements) //nolint:noctx // A local file, in a test.
	return errors.Join(err, db.Close())
}

func TestInterruptStopsARunAndLosesNothing(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	s.set(map[string]string{"1": "a", "2": "b", "3": "c"})
	arrived := s.holdRequests()
	running := s.Start("run", "--json")
	running.Until("a request arrives", arrived)
	s.Run("status").Exits(1).Says("in use by another Waybill process")

	running.Signal(os.Interrupt)
	var stopped struct{ Loads []struct{ Status string } }
	running.Wait().Exits(1).JSON(&stopped)
	if len(stopped.Loads) != 1 || stopped.Loads[0].Status != "cancelled" {
		t.Errorf("got %+v, want one cancelled load", stopped)
	}
	s.receiver.Script(nil)
	s.OK("run").Says("3 delivered") // So the breaker was not set.
	s.requireEqual("out")
}

func TestDemoTour(t *testing.T) {
	t.Parallel()
	f := newFolder(t, "")
	f.Env = []string{"TMPDIR=" + f.Dir}
	var report struct {
		Equal bool
		Steps []struct {
			Commands []struct {
				ExitCode int `json:"exit_code"`
				Requests []string
			}
		}
	}
	f.OK("demo", "--json").Says("422 email has no @", "429 Retry-After", "stream.circuit_broken", "DELETE /customers/6").JSON(&report)
	var got [][2]int
	for _, step := range report.Steps {
		for _, command := range step.Commands {
			got = append(got, [2]int{command.ExitCode, len(command.Requests)})
		}
	}
	if want := [][2]int{{0, 8}, {0, 1}, {1, 1}, {0, 0}, {0, 2}, {1, 2}, {0, 1}, {0, 3}}; !report.Equal || !slices.Equal(got, want) {
		t.Errorf("equal: %t; exit codes and requests are %v, want %v", report.Equal, got, want)
	}
	if left, err := os.ReadDir(f.Dir); err != nil || len(left) > 0 {
		t.Errorf("it left %v behind (%v)", left, err)
	}
}

func TestDemoServer(t *testing.T) {
	t.Parallel()
	f := newFolder(t, "")
	f.Env = []string{"TMPDIR=" + f.Dir}
	s := &server{process: f.Start("demo", "--serve", "--json")}
	var entrance struct {
		URL string
		Key string `json:"api_key"`
	}
	s.Until("it prints its address", func() bool { return json.Unmarshal([]byte(s.Output()), &entrance) == nil })
	s.URL, s.Key = entrance.URL, entrance.Key
	s.Until("each stream has loaded, and there is a dead letter", func() bool {
		var got struct {
			Loads []struct {
				Stream string `json:"stream_id"`
				Status string
			}
			Deliveries []struct{}
		}
		s.Call("GET", "/import/loads", "", &got)
		s.Call("GET", "/deliveries?status=dead", "", &got)
		first := map[string]string{}
		for _, load := range got.Loads {
			first[load.Stream[strings.LastIndex(load.Stream, "-")+1:]] = load.Status
		}
		return len(got.Deliveries) == 1 && maps.Equal(first, map[string]string{"crm": "succeeded", "analytics": "succeeded", "newsletter": "partial", "billing": "failed"})
	})
	s.Signal(os.Interrupt)
	s.Wait().Exits(0)
	if left, err := os.ReadDir(f.Dir); err != nil || len(left) > 0 {
		t.Errorf("it left %v behind (%v)", left, err)
	}
}
