//go:build unix

package files

import (
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
)

// changeTime is the inode's, which cp -p, rsync and unzip cannot set back.
func changeTime(path string, _ fs.FileInfo) (time.Time, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return time.Unix(stat.Ctim.Unix()), err
}
