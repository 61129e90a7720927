package backup

import (
	"context"
	"errors"
	"fmt"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/store/state"
)

// Migrate copies a state folder, which it holds meanwhile so that nothing is
// sent from it, into another state.
func Migrate(ctx context.Context, dir string, where config.State, replace bool) (contents Contents, err error) {
	if !state.Exists(dir) {
		return contents, fmt.Errorf("there is no state in %s; name its folder with --from", dir)
	}
	from, err := state.Open(ctx, config.State{Dir: dir})
	if errors.Is(err, state.ErrInUse) {
		return contents, fmt.Errorf("the state in %s is in use by another Waybill process; stop it first", dir)
	} else if err != nil {
		return contents, err
	}
	defer func() { err = errors.Join(err, from.Close()) }()
	target, err := state.Claim(ctx, where, replace)
	if err != nil {
		return contents, err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	if err := target.Fill(ctx, func(to *state.State) error { return from.CopyTo(ctx, to) }); err != nil {
		return contents, fmt.Errorf("%w\nThe folder is unchanged, and migrate can be run again", err)
	}
	return contentsOf(ctx, from.Lake)
}
