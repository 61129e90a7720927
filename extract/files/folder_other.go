//go:build !unix

package files

import (
	"io/fs"
	"time"
)

func changeTime(_ string, info fs.FileInfo) (time.Time, error) { return info.ModTime(), nil }
