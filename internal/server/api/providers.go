package api

import (
	"context"
	"net/http"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/server/access"
)

// The data of the answers about providers, and the body that makes or changes one.
type (
	OneProvider struct {
		Provider run.Provider `json:"provider"`
	}
	Providers struct {
		Providers []run.Provider `json:"providers"`
	}
	ProviderPatch struct {
		Provider run.ProviderChange `json:"provider"`
	}
	OnePurge struct {
		Purge run.Purge `json:"purge"`
	}
)

// purged answers 202 while an erasure goes on.
type purged struct {
	Status int
	Body   Answer[OnePurge]
}

func answerPurge(purge run.Purge, err error) (*purged, error) {
	if err != nil {
		return nil, err
	}
	status := http.StatusOK
	if purge.ID != "" && !purge.Finished {
		status = http.StatusAccepted
	}
	return &purged{status, Answer[OnePurge]{"success", OnePurge{purge}}}, nil
}

func (a *API) routeProviders() {
	route(a, access.Read.OrProvider(), op("GET /import/providers", "list-providers", "List providers, those that only the config's sources name too"),
		func(ctx context.Context, in *pagedOfProvider) (*many[Providers], error) {
			d := a.Desk(ctx).For(in.ProviderID)
			ids, next := namesOn(&in.Paging, d.ProviderIDs())
			providers, err := d.Providers(ctx, ids...)
			return list(&in.Paging, Providers{providers}, next, err)
		})
	route(a, access.Read.OrLink(), op("GET /import/providers/{id}", "get-provider", "Get a provider, with its streams' health in sum"), a.getProvider)
	route(a, access.Admin, op("POST /import/providers", "create-provider", "Make a provider"),
		func(ctx context.Context, in *struct{ Body ProviderPatch }) (*one[OneProvider], error) {
			id, err := a.Engine.Providers().CreateProvider(ctx, in.Body.Provider)
			if err != nil {
				return nil, err
			}
			return a.getProvider(ctx, &ByID{id})
		})
	route(a, access.Operate.OrProvider(), op("PATCH /import/providers/{id}", "change-provider", "Change a provider's name or products, or pause or resume it"),
		func(ctx context.Context, in *withBody[ProviderPatch]) (*one[OneProvider], error) {
			change, rule := in.body().Provider, access.Operate
			if change.Name != nil || change.Products != nil {
				rule = access.Admin
			}
			if err := rule.OrProvider().Check(access.From(ctx)); err != nil {
				return nil, err
			}
			if err := a.Desk(ctx).ChangeProvider(ctx, in.ID, change); err != nil {
				return nil, err
			}
			return a.getProvider(ctx, &in.ByID)
		})
	route(a, access.Admin, op("DELETE /import/providers/{id}", "erase-provider", "Erase a provider with all that is stored of it; 202 if that goes on in the background"),
		func(ctx context.Context, in *ByID) (*purged, error) {
			return answerPurge(a.Desk(ctx).Purge(ctx, run.PurgeRequest{ProviderID: in.ID, Confirm: true}))
		})
	route(a, access.Admin, op("POST /import/purge", "purge", "Say what an erasure would remove, or with confirm do it; 202 if that goes on in the background"),
		func(ctx context.Context, in *struct{ Body run.PurgeRequest }) (*purged, error) {
			return answerPurge(a.Desk(ctx).Purge(ctx, in.Body))
		})
	route(a, access.Admin, op("GET /import/purges/{id}", "get-purge", "Wait some time for an erasure; one that is not known has finished"),
		func(ctx context.Context, in *ByID) (*purged, error) {
			return answerPurge(a.Engine.Providers().Eraser.Follow(ctx, run.Purge{ID: in.ID, Sources: []string{}, Datasets: []string{}, Streams: []string{}}), nil)
		})
}

func (a *API) getProvider(ctx context.Context, in *ByID) (*one[OneProvider], error) {
	providers, err := a.Desk(ctx).Providers(ctx, in.ID)
	if err != nil {
		return nil, err
	}
	return answer(OneProvider{providers[0]}, nil)
}
