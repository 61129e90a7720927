package backup

import (
	"archive/zip"
	"compress/flate"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/store/lake"
)

// An archive is a zip file of a manifest and a state folder. Zip has a checksum
// for each file and its index at the end, so damage and a cut both show.
const (
	format       = 1
	manifestName = "waybill-backup.json"
	// manifestAt is where a zip file has the name of its first entry.
	manifestAt  = 30
	maxManifest = 64 << 20
)

// Manifest describes a backup.
type Manifest struct {
	Format        int       `json:"format"`
	LakeFormat    int       `json:"lake_format"`
	ControlFormat int       `json:"control_format"`
	CreatedAt     time.Time `json:"created_at"`
	Contents
	// Busy lists the streams that were sending while the backup was taken, whose
	// ledgers in it are therefore never trusted.
	Busy []string `json:"busy_streams"`
	// BusyKeys are what the lake knows those by.
	BusyKeys []string `json:"busy_keys,omitempty"`
}

func pack(w io.Writer, manifest Manifest, dir string, more func(*zip.Writer) error) error {
	archive := zip.NewWriter(w)
	archive.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, flate.BestSpeed) })
	entry, err := archive.Create(manifestName)
	if err != nil {
		return err
	}
	if err := json.NewEncoder(entry).Encode(manifest); err != nil {
		return err
	}
	if err = archive.AddFS(os.DirFS(dir)); err == nil {
		err = more(archive)
	}
	if err != nil {
		return err // Without its index, nobody takes the archive for whole.
	}
	return archive.Close()
}

// read opens an archive that is ours, whole and of formats that we read.
func read(file *os.File, name string) (*zip.Reader, Manifest, error) {
	var manifest Manifest
	info, err := file.Stat()
	if err != nil {
		return nil, manifest, err
	}
	first := make([]byte, len(manifestName))
	if _, err := file.ReadAt(first, manifestAt); err != nil || string(first) != manifestName {
		return nil, manifest, fmt.Errorf("%s is not a Waybill backup; name a file that `waybill backup` wrote", name)
	}
	archive, err := zip.NewReader(file, info.Size())
	if err != nil {
		return nil, manifest, damaged(name, err)
	}
	entry, err := archive.Open(manifestName)
	if err != nil {
		return nil, manifest, damaged(name, err)
	}
	defer entry.Close()
	text, err := io.ReadAll(io.LimitReader(entry, maxManifest))
	if err == nil {
		err = json.Unmarshal(text, &manifest)
	}
	for _, f := range []struct {
		what       string
		its, known int
	}{{"backup", manifest.Format, format}, {"lake", manifest.LakeFormat, lake.Format}, {"control", manifest.ControlFormat, control.Format}} {
		if f.its > f.known {
			return nil, manifest, fmt.Errorf("%s has %s format %d, and this Waybill reads up to format %d; use a newer release", name, f.what, f.its, f.known)
		}
	}
	if err != nil {
		return nil, manifest, damaged(name, err)
	}
	return archive, manifest, nil
}

func damaged(name string, cause error) error {
	return fmt.Errorf("%s is cut short or damaged (%w); use another backup", name, cause)
}

// Save stores the archive that write makes, whole or not at all, where only
// its owner can read it.
func Save(path string, write func(io.Writer) error) (manifest Manifest, err error) {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*.part")
	if cause, ok := errors.AsType[*os.PathError](err); ok {
		return manifest, fmt.Errorf("no file can be made in %s: %w", filepath.Dir(path), cause.Err)
	} else if err != nil {
		return manifest, err
	}
	defer os.Remove(file.Name())
	if err = write(file); err == nil {
		_, manifest, err = read(file, "what the server sent")
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return manifest, err
	}
	return manifest, os.Rename(file.Name(), path)
}
