package state

import (
	"fmt"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/dustin/go-humanize"
)

// leastRoom is the free space below which the lake takes no writes, in bytes.
const leastRoom = 64 << 20

// Room fails if a state folder's disk is too full for any run.
func (s *State) Room() error { return s.roomOn(vfs.Default) }

func (s *State) roomOn(disk vfs.FS) error {
	if s.Dir == "" {
		return nil
	}
	if usage, unknown := disk.GetDiskUsage(s.Dir); unknown == nil && usage.AvailBytes < leastRoom {
		return fmt.Errorf("the disk of %s has %s free, and Waybill needs %s", s.Dir, humanize.IBytes(usage.AvailBytes), humanize.IBytes(leastRoom))
	}
	return nil
}
