package backup

import (
	"context"
	"errors"
	"fmt"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/store/state"
)

// Migrated is the outcome of a migration.
type Migrated struct {
	Contents
	Notices []string `json:"notices,omitempty"`
}

// Migrate copies a state folder, which it holds meanwhile so that nothing is
// sent from it, into the config's state.
func Migrate(ctx context.Context, dir string, c *config.Config, replace bool) (migrated Migrated, err error) {
	if !state.Exists(dir) {
		return migrated, fmt.Errorf("there is no state in %s; name its folder with --from", dir)
	}
	from, err := state.Open(ctx, config.State{Dir: dir})
	if errors.Is(err, state.ErrInUse) {
		return migrated, fmt.Errorf("the state in %s is in use by another Waybill process; stop it first", dir)
	} else if err != nil {
		return migrated, err
	}
	defer func() { err = errors.Join(err, from.Close()) }()
	target, err := state.Claim(ctx, c.State, replace)
	if err != nil {
		return migrated, err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	if err = carryUploads(ctx, from, &c.Server); err == nil {
		err = target.Fill(ctx, func(to *state.State) error { return from.CopyTo(ctx, to) })
	}
	if err != nil {
		return migrated, fmt.Errorf("%w\nThe folder has lost nothing, and migrate can be run again", err)
	}
	if migrated.Notices, err = lockedSources(ctx, from, c, dir); err != nil {
		return migrated, err
	}
	migrated.Contents, err = contentsOf(ctx, from.Lake)
	return migrated, err
}
