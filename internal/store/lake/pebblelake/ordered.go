package pebblelake

import (
	"errors"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// orderedDisk syncs a folder before a marker in it is made or removed. Pebble
// 2.1 makes a manifest, makes the marker that names it, removes the old marker,
// and only then syncs the folder. A disk that keeps those out of order through a
// power cut would leave a marker without its manifest, or no marker at all.
type orderedDisk struct{ vfs.FS }

func (d orderedDisk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := d.syncBeforeMarker(name); err != nil {
		return nil, err
	}
	return d.FS.Create(name, category)
}

func (d orderedDisk) Remove(name string) error {
	if err := d.syncBeforeMarker(name); err != nil {
		return err
	}
	return d.FS.Remove(name)
}

func (d orderedDisk) syncBeforeMarker(name string) error {
	if !strings.HasPrefix(d.PathBase(name), "marker.") {
		return nil
	}
	return syncDir(d.FS, d.PathDir(name))
}

func syncDir(fs vfs.FS, name string) error {
	dir, err := fs.OpenDir(name)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
