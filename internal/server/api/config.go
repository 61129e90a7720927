package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/server/access"
	"github.com/waybill/waybill/internal/store/control"
)

// The data of the answers about the config.
type (
	Configs struct {
		Digests []string `json:"digests" doc:"Of the configs that the live servers have in force, each once"`
	}
	Reloaded struct {
		Warnings []config.Problem `json:"warnings"`
	}
)

// ResetRequest names the streams whose breakers to clear: all, if it names none.
type ResetRequest struct {
	DestinationID string `json:"destination_id,omitempty"`
	ProviderID    string `json:"provider_id,omitempty"`
}

// EditedPlanRequest asks for a plan under a config that is not in force.
type EditedPlanRequest struct {
	StreamID string `json:"stream_id"`
	run.ExtractOptions
	Path      string            `json:"path" doc:"The config's, on the server's machine"`
	Variables map[string]string `json:"variables" doc:"The environment to read it with"`
	Proof     string            `json:"proof" pattern:"^[A-Z2-7]{26}$" doc:"The caller has made a file of this name, after plan-, in the state folder"`
}

// ProofPath is the file that shows a caller to own the state folder. A config can
// name any file and host, so an API key alone must not be enough to try one.
func ProofPath(dir, proof string) string { return filepath.Join(dir, "plan-"+proof) }

func (a *API) routeConfig() {
	route(a, access.Read, op("GET /config", "get-config", "Tell whether the servers have the same config as a file"), func(ctx context.Context, _ *struct{}) (*one[Configs], error) {
		digests := []string{}
		err := a.Control.View(ctx, func(tx *control.Tx) error {
			for _, n := range tx.Nodes() {
				if n.PublicURL != "" && !slices.Contains(digests, n.Config) && (a.Engine.Config().State.Dir != "" || n.ExpiresAt > time.Now().UnixMicro()) {
					digests = append(digests, n.Config)
				}
			}
			return nil
		})
		return answer(Configs{digests}, err)
	})
	route(a, access.Admin, op("POST /reload", "reload", "Have this node read its config again, as SIGHUP does; 400 lists the problems"), func(ctx context.Context, _ *struct{}) (*one[Reloaded], error) {
		if a.Reload == nil {
			return nil, run.Refuse(run.CodeServerNeeded, "only a server can reload")
		}
		if err := a.Reload(ctx); err != nil {
			return nil, invalidConfig(err)
		}
		return answer(Reloaded{orEmpty(a.Engine.Config().Warnings)}, nil)
	})
	route(a, access.Admin, op("POST /plan", "plan-edited", "For waybill plan: a plan under a config file that is not in force"),
		func(ctx context.Context, in *struct{ Body EditedPlanRequest }) (*one[OnePlan], error) {
			request, dir := in.Body, a.Engine.Config().State.Dir
			if dir == "" || os.Remove(ProofPath(dir, request.Proof)) != nil {
				return nil, run.Refuse(run.CodeForbidden, "only a command on the server's own machine can try another config")
			}
			c, err := config.Load(request.Path, func(name string) (string, bool) { value, isSet := request.Variables[name]; return value, isSet })
			if err != nil {
				return nil, invalidConfig(err)
			}
			plan, err := a.Engine.PlanUnder(ctx, c, request.StreamID, request.ExtractOptions)
			return answer(OnePlan{plan}, err)
		})
	route(a, access.Operate.OrProvider(), accepted(op("POST /import/reset", "reset-streams", "Clear the breakers of many streams, and queue their loads")),
		func(ctx context.Context, in *struct{ Body *ResetRequest }) (*one[Loads], error) {
			request := cmp.Or(in.Body, new(ResetRequest))
			loads, err := a.Desk(ctx).For(request.ProviderID).ResetAll(ctx, request.DestinationID)
			return answer(Loads{orEmpty(loads)}, err)
		})
}

func invalidConfig(err error) *Error {
	refusal := newError(http.StatusBadRequest, "invalid_config", err.Error())
	problems, _ := errors.AsType[config.Problems](err)
	for _, p := range problems {
		refusal.Detail.Problems = append(refusal.Detail.Problems, config.Fault{Field: fmt.Sprintf("%s:%d", p.File, p.Line), Message: p.Message})
	}
	return refusal
}
