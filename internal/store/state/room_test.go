package state

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

type diskWith struct {
	vfs.FS
	free uint64
}

func (d diskWith) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: d.free}, nil
}

func TestAFullDiskHasNoRoom(t *testing.T) {
	s := &State{Dir: t.TempDir()}
	if full, roomy := s.roomOn(diskWith{free: leastRoom - 1}), s.roomOn(diskWith{free: leastRoom}); full == nil || roomy != nil {
		t.Errorf("a full disk: %v; one with room: %v", full, roomy)
	}
}
