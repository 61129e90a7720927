package api

import (
	"context"
	"fmt"
	"net/http"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
)

// The data of the answers about what the config defines.
type (
	OneSource struct {
		Source run.Source `json:"source"`
	}
	Sources struct {
		Sources []run.Source `json:"sources"`
	}
	SourceTest struct {
		OK       bool              `json:"ok"`
		Datasets []run.DatasetTest `json:"datasets"`
	}
	OneDestination struct {
		Destination run.Destination `json:"destination"`
	}
	Destinations struct {
		Destinations []run.Destination `json:"destinations"`
	}
	OneDataset struct {
		Dataset run.Dataset `json:"dataset"`
	}
	Datasets struct {
		Datasets []run.Dataset `json:"datasets"`
	}
	OneStream struct {
		Stream run.Stream `json:"stream"`
	}
	Streams struct {
		Streams []run.Stream `json:"streams"`
	}
)

// StreamPatch is the body that changes a stream.
type StreamPatch struct {
	Stream run.StreamChange `json:"stream"`
}

func notFound(what, id string) error {
	return newError(http.StatusNotFound, "", fmt.Sprintf("there is no %s %q", what, id))
}

func showSource(s *config.Source) run.Source {
	return run.Source{ID: s.Name, Vendor: string(s.Vendor), Address: config.Address(s.URL), ProviderID: s.ProviderID}
}

func showDestination(d *config.Destination) run.Destination {
	return run.Destination{ID: d.Name, Type: string(d.Type), Target: d.Target(), MaxConcurrency: d.MaxConcurrency}
}

func (a *API) routeResources() {
	route(a, op("GET /import/sources", "list-sources", "List sources"), func(_ context.Context, p *Paging) (*many[Sources], error) {
		sources := a.Engine.Config().Sources
		names, next := namesOn(p, sources)
		return list(p, Sources{each(names, func(name string) run.Source { return showSource(sources[name]) })}, next, nil)
	})
	route(a, op("GET /import/sources/{id}", "get-source", "Get a source"), func(_ context.Context, in *ByID) (*one[OneSource], error) {
		if source := a.Engine.Config().Sources[in.ID]; source != nil {
			return answer(OneSource{showSource(source)}, nil)
		}
		return nil, notFound("source", in.ID)
	})
	route(a, op("POST /import/sources/{id}/test-source", "test-source", "Connect to a source and check its datasets' columns"),
		func(ctx context.Context, in *ByID) (*one[SourceTest], error) {
			tests, err := a.Engine.TestSource(ctx, in.ID)
			result := SourceTest{OK: true, Datasets: tests}
			for _, test := range tests {
				result.OK = result.OK && test.Error == nil
			}
			return answer(result, err)
		})

	route(a, op("GET /import/destinations", "list-destinations", "List destinations"), func(_ context.Context, p *Paging) (*many[Destinations], error) {
		destinations := a.Engine.Config().Destinations
		names, next := namesOn(p, destinations)
		return list(p, Destinations{each(names, func(name string) run.Destination { return showDestination(destinations[name]) })}, next, nil)
	})
	route(a, op("GET /import/destinations/{id}", "get-destination", "Get a destination"), func(_ context.Context, in *ByID) (*one[OneDestination], error) {
		if destination := a.Engine.Config().Destinations[in.ID]; destination != nil {
			return answer(OneDestination{showDestination(destination)}, nil)
		}
		return nil, notFound("destination", in.ID)
	})

	route(a, op("GET /import/datasets", "list-datasets", "List datasets"), func(ctx context.Context, p *Paging) (*many[Datasets], error) {
		names, next := namesOn(p, a.Engine.Config().Datasets)
		datasets, err := a.Engine.Datasets(ctx, names...)
		return list(p, Datasets{datasets}, next, err)
	})
	route(a, op("GET /import/datasets/{id}", "get-dataset", "Get a dataset"), func(ctx context.Context, in *ByID) (*one[OneDataset], error) {
		datasets, err := a.Engine.Datasets(ctx, in.ID)
		if err != nil {
			return nil, err
		}
		return answer(OneDataset{datasets[0]}, nil)
	})

	route(a, op("GET /import/streams", "list-streams", "List streams"), func(ctx context.Context, p *Paging) (*many[Streams], error) {
		names, next := namesOn(p, a.Engine.Config().Streams)
		streams, err := a.Engine.Streams(ctx, names...)
		return list(p, Streams{streams}, next, err)
	})
	route(a, op("GET /import/streams/{id}", "get-stream", "Get a stream"), a.getStream)
	route(a, op("PATCH /import/streams/{id}", "change-stream", "Reset a stream's breaker, or pause or resume it"),
		func(ctx context.Context, in *struct {
			ByID
			Body StreamPatch
		},
		) (*one[OneStream], error) {
			if err := a.Engine.ChangeStream(ctx, in.ID, in.Body.Stream); err != nil {
				return nil, err
			}
			return a.getStream(ctx, &in.ByID)
		})
}

func (a *API) getStream(ctx context.Context, in *ByID) (*one[OneStream], error) {
	streams, err := a.Engine.Streams(ctx, in.ID)
	if err != nil {
		return nil, err
	}
	return answer(OneStream{streams[0]}, nil)
}
