package main

import (
	"os"
	"os/exec"
	"runtime"
	"runtime/metrics"
	"testing"
)

func TestTheCollectorFollowsTheHeap(t *testing.T) {
	// The pace is the whole process's, so the test runs in one of its own.
	if os.Getenv("WAYBILL_TEST_ALONE") == "" {
		alone := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
		alone.Env = append(os.Environ(), "WAYBILL_TEST_ALONE=1")
		if output, err := alone.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	collectUntil := func(percent uint64) {
		pace := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		for range 1000 {
			runtime.GC()
			if metrics.Read(pace); pace[0].Value.Uint64() == percent {
				return
			}
		}
		t.Fatalf("the heap may grow by %d%%, want %d%%", pace[0].Value.Uint64(), percent)
	}
	paceCollector()
	large := make([]byte, 4*collectorRoom)
	collectUntil(50)
	runtime.KeepAlive(large)
	collectUntil(100)
}
