package pebblelake

import (
	"io"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// privateDisk makes files that are their owner's alone, where Pebble leaves that
// to the umask. Nobody else can enter their folders, so it does no harm that a
// mode is set late, or that a disk has none.
type privateDisk struct{ vfs.FS }

func (d privateDisk) MkdirAll(dir string, _ os.FileMode) error { return d.FS.MkdirAll(dir, 0o700) }

func (d privateDisk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.FS.Create(name, category)
	_ = os.Chmod(name, 0o600)
	return file, err
}

func (d privateDisk) Lock(name string) (io.Closer, error) {
	lock, err := d.FS.Lock(name)
	_ = os.Chmod(name, 0o600)
	return lock, err
}
