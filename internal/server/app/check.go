package app

import (
	"crypto/rsa"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/store/state"
)

// Check makes every adapter of a config, to report what only they can find
// wrong with it. It opens no state, and returns each dataset's source.
func Check(c *config.Config, adapters Adapters) (map[string]extract.Source, error) {
	var problems config.Problems
	sources := map[string]extract.Source{}
	for _, name := range slices.Sorted(maps.Keys(c.Datasets)) {
		var err error
		if sources[name], err = adapters.Source(c.Sources[c.Datasets[name].Source], c.Datasets[name]); err != nil {
			problems = append(problems, c.Problem(fmt.Sprintf("datasets.%s: %v", name, err), "datasets", name))
		}
	}
	stateless := &App{State: new(state.State)}
	services := Services{SigningKey: func() (*rsa.PrivateKey, error) { return nil, errors.New("no state is open") }}
	for _, name := range slices.Sorted(maps.Keys(c.Destinations)) {
		var err error
		if services.Artifacts, err = stateless.artifactStore(c.Destinations[name]); err == nil {
			_, err = adapters.Destination(c.Destinations[name], services)
		}
		if err != nil {
			problems = append(problems, c.Problem(fmt.Sprintf("destinations.%s: %v", name, err), "destinations", name))
		}
	}
	if len(problems) > 0 {
		return nil, problems
	}
	return sources, nil
}
