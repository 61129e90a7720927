package state

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/store/lake"
)

// CopyTo fills a state whose lake is empty. This one may be in use meanwhile.
func (s *State) CopyTo(ctx context.Context, to *State) (err error) {
	var key string
	if s.Dir != "" {
		if key, err = readLine(APIKeyPath(s.Dir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// Control goes first. An acknowledgement that leaves its inbox for a ledger
	// meanwhile is then copied twice, which is harmless, and never missed.
	err = control.Copy(ctx, to.Control, s.Control, func(tx *control.Tx) {
		if s.Dir == "" {
			key = tx.Secret(apiKeyFile)
		}
		if to.Dir == "" {
			tx.SetSecret(apiKeyFile, key)
			tx.SetSecret(unfinished, "true")
		} else {
			tx.SetSecret(apiKeyFile, "")
		}
	})
	if err == nil && to.Dir != "" && key != "" {
		err = writeWhole(filepath.Join(to.Dir, apiKeyFile), key)
	}
	if err != nil {
		return err
	}
	return lake.Copy(ctx, to.Lake, s.Lake)
}
