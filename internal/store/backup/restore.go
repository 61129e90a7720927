package backup

import (
	"archive/zip"
	"compress/flate"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/store/state"
)

// RestoreOptions are the flags of waybill restore.
type RestoreOptions struct {
	// TrustLedger says that nothing was sent since the backup was taken.
	TrustLedger bool
	Replace     bool
}

// Restored is the outcome of a restore.
type Restored struct {
	Backup Manifest `json:"backup"`
	// Resending lists the streams that now owe every record.
	Resending []string `json:"resending_streams"`
}

// Restore fills the config's state from an archive.
func Restore(ctx context.Context, path string, c *config.Config, options RestoreOptions) (restored Restored, err error) {
	file, err := os.Open(path)
	if err != nil {
		return restored, err
	}
	defer file.Close()
	archive, manifest, err := read(file, path)
	if err != nil {
		return restored, err
	}
	target, err := state.Claim(ctx, c.State, options.Replace)
	if err != nil {
		return restored, err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	dir, err := target.Scratch()
	if err != nil {
		return restored, err
	}
	defer os.RemoveAll(dir)
	if err := os.CopyFS(dir, archive); isDamage(err) {
		return restored, damaged(path, err)
	} else if err != nil {
		return restored, fmt.Errorf("unpack %s: %w", path, err)
	}
	from, err := state.Open(ctx, config.State{Dir: dir})
	if err != nil {
		return restored, err
	}
	defer func() { err = errors.Join(err, from.Close()) }()
	if found, err := contentsOf(ctx, from.Lake); err != nil {
		return restored, err
	} else if found != manifest.Contents {
		return restored, damaged(path, errors.New("it lacks some of what it lists"))
	}

	restored = Restored{manifest, append([]string{}, manifest.Busy...)}
	if !options.TrustLedger {
		// A stream that had no state yet may have sent a great deal since.
		_, stored, err := from.Lake.Names(ctx)
		if err != nil {
			return restored, err
		}
		restored.Resending = distinct(slices.AppendSeq(append(restored.Resending, stored...), maps.Keys(c.Streams)))
	}
	return restored, target.Fill(ctx, func(to *state.State) error {
		if err := from.CopyTo(ctx, to); err != nil {
			return err
		}
		return doubt(ctx, to.Lake, c, restored.Resending)
	})
}

func isDamage(err error) bool {
	return errors.Is(err, zip.ErrChecksum) || errors.Is(err, zip.ErrFormat) || errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, new(flate.CorruptInputError))
}

func distinct(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}

// doubt makes streams owe every record, deletes too, since their ledgers no
// longer say what the destinations hold.
func doubt(ctx context.Context, l lake.Lake, c *config.Config, streams []string) error {
	var datasets []string
	for _, name := range streams {
		stream, err := l.Stream(ctx, name)
		if err != nil {
			return err
		}
		ledger, err := l.Ledger(ctx, name)
		if err != nil {
			return err
		}
		stream.Generation, stream.InDoubt, stream.Position = stream.Generation+1, true, 0
		if err := errors.Join(ledger.Advance(ctx, stream), ledger.Close()); err != nil {
			return err
		}
		if stream.Dataset != "" {
			datasets = append(datasets, stream.Dataset)
		}
		if configured := c.Streams[name]; configured != nil {
			datasets = append(datasets, configured.Dataset)
		}
	}
	for _, name := range distinct(datasets) {
		stage, err := l.Stage(ctx, name)
		if err != nil {
			return err
		}
		// The next read is a full one. Old data is about to go out under new
		// versions, and would undo whatever a full read had found since.
		reading := stage.Dataset().Reading.Unread()
		reading.Restored = true
		if err := errors.Join(stage.Commit(ctx, reading), stage.Close()); err != nil {
			return err
		}
	}
	return nil
}
