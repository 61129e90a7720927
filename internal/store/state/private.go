package state

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/store/keys"
)

// keepPrivate takes all rights but the owner's from what the folder holds of a
// state. The folder itself may have been there before, for other things too.
func (s *State) keepPrivate() error {
	// SQLite gives its logs the mode of this file, and would let all read a new one.
	// Closing a file drops the process's locks on it, so one that exists is not opened.
	file, err := os.OpenFile(filepath.Join(s.Dir, controlFile), os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if runtime.GOOS == "windows" { // It has no such modes.
		return nil
	}
	for _, name := range []string{lockFile, controlFile, controlFile + "-wal", controlFile + "-shm", apiKeyFile, keys.VaultFile, lakeDir, artifactsDir, config.UploadsDir} {
		// Some disks refuse, and the state on them must still open.
		if err := filepath.WalkDir(filepath.Join(s.Dir, name), restrict); err != nil {
			slog.Warn("other users may be able to read the state", "error", err)
		}
	}
	return nil
}

func restrict(path string, _ fs.DirEntry, err error) error {
	var info fs.FileInfo
	if err == nil {
		info, err = os.Stat(path)
	}
	if err == nil && info.Mode().Perm()&0o077 != 0 {
		err = os.Chmod(path, info.Mode()&^0o077)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
