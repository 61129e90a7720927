package main

import (
	"os"
	"testing"
)

func TestACommandWaitsForTheStateIfToldTo(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	s.set(map[string]string{"1": "a"})
	arrived := s.holdRequests()
	running := s.Start("run")
	running.Until("a request arrives", arrived)
	waiting := s.Start("runs", "--wait", "1m")
	s.Run("status", "--wait", "1500ms").Exits(1).Says("--wait") // Longer than the other would wait unasked.
	running.Signal(os.Kill)
	waiting.Wait().Exits(0).Says("interrupted")
}
