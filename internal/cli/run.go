package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/server/api"
)

// outcome is what run, extract and load print.
type outcome struct {
	Extracts []endedRun `json:"extracts"`
	Loads    []endedRun `json:"loads"`
	Skipped  []skipped  `json:"skipped,omitempty"`
}

// skipped is a stream that an extract did not lead to a load of.
type skipped struct {
	StreamID string `json:"stream_id"`
	Code     string `json:"error_code"`
	Message  string `json:"message"`
}

func (o *outcome) wentWell(allowPartial bool) bool {
	unwell := func(r endedRun) bool { return r.Status != run.Succeeded && (r.Status != run.Partial || !allowPartial) }
	return !slices.ContainsFunc(o.Extracts, unwell) && !slices.ContainsFunc(o.Loads, unwell) &&
		!slices.ContainsFunc(o.Skipped, func(s skipped) bool { return !slices.Contains(meant, s.Code) })
}

// meant are the causes of a skip that somebody has asked for.
var meant = []string{run.CodeStreamPaused, run.CodeProviderPaused, run.CodeStreamDisabled}

func extractFlags(command *cobra.Command, options *run.ExtractOptions) {
	command.Flags().BoolVar(&options.Full, "full", false, "read every row, whatever the cursor or the checksums say")
	command.Flags().BoolVar(&options.AllowDeletes, "allow-deletes", false, "go past max_deletes this once")
	command.Flags().BoolVar(&options.Rekey, "rekey", false, "accept a changed primary key: old keys are deleted, new ones sent")
}

func (p *program) partialFlag(command *cobra.Command) {
	command.Flags().BoolVar(&p.allowPartial, "allow-partial", false, "exit with 0 if only single rows or records failed")
}

func (p *program) runCommand() *cobra.Command {
	var options run.ExtractOptions
	var provider string
	command := &cobra.Command{
		Use:   "run [DATASET...]",
		Short: "Extract, then load, once",
		RunE: func(command *cobra.Command, args []string) error {
			if provider != "" && len(args) > 0 {
				return usagef("name the datasets to run, or give --provider, but not both")
			}
			if err := filled(command, "provider"); err != nil {
				return err
			}
			return p.extract(command.Context(), args, provider, options)
		},
	}
	command.Flags().StringVar(&provider, "provider", "", "take every dataset of the provider with this `ID`")
	extractFlags(command, &options)
	p.partialFlag(command)
	return command
}

func (p *program) extractCommand() *cobra.Command {
	options := run.ExtractOptions{Load: new(false)}
	command := &cobra.Command{
		Use:   "extract DATASET",
		Short: "Read a dataset and store what changed, sending nothing",
		Args:  takes(1),
		RunE: func(command *cobra.Command, args []string) error {
			return p.extract(command.Context(), args, "", options)
		},
	}
	extractFlags(command, &options)
	p.partialFlag(command)
	return command
}

func (p *program) extract(ctx context.Context, datasets []string, provider string, options run.ExtractOptions) error {
	c, err := p.loadConfig()
	if err != nil {
		return err
	}
	errNone := usagef("the config has no datasets; `waybill init` writes one that does")
	if len(c.Products) > 0 {
		errNone = usagef("there are no datasets yet, in the config or of any provider")
	}
	if len(datasets)+len(c.Datasets) == 0 && isNew(c) {
		return errNone
	}
	return withNames(ctx, p, c, "dataset", c.Datasets, datasets, func(s *session) error {
		requests := [][]string{datasets}
		if len(datasets) == 0 {
			if requests, err = p.everyDataset(ctx, s, provider); err != nil {
				return err
			} else if len(requests) == 0 {
				return errNone
			}
		}
		var queued []run.Run
		for _, names := range requests {
			got, err := api.Call[api.Extracts](ctx, s.Client, http.MethodPost, "/import/extracts", api.ExtractsRequest{DatasetIDs: names, ExtractOptions: options})
			if err != nil {
				return err
			}
			queued = append(queued, got.Extracts...)
		}
		result, err := p.follow(ctx, s, queued)
		if err == nil && options.Loads() && ctx.Err() == nil {
			err = result.findSkipped(ctx, s)
		}
		if err != nil {
			return err
		}
		return p.conclude(ctx, s, result)
	})
}

// everyDataset returns one provider's, or those of all that are not paused. They
// come in requests that keep together the datasets whose order can matter.
func (p *program) everyDataset(ctx context.Context, s *session, provider string) ([][]string, error) {
	if provider != "" {
		got, err := s.provider(ctx, provider)
		if err == nil && len(got.DatasetIDs) == 0 {
			err = usagef("provider %q has no datasets", provider)
		}
		return [][]string{got.DatasetIDs}, err
	}
	all, err := api.List(ctx, s.Client, "/import/datasets?page_size=1000", 0, func(page api.Datasets) []run.Dataset { return page.Datasets })
	together, paused := map[string][]string{}, 0
	for _, d := range all {
		switch {
		case d.IsProviderPaused:
			paused++
		case d.Definition == nil: // In YAML a stream can come after another provider's.
			together[""] = append(together[""], d.ID)
		default:
			together[d.ProviderID] = append(together[d.ProviderID], d.ID)
		}
	}
	if paused > 0 && len(together) == 0 {
		return nil, errors.New("the provider of every dataset is paused; run `waybill resume --provider ID`")
	} else if paused > 0 {
		fmt.Fprintf(p.Stderr, "note: this leaves out %s of paused providers\n", counted(paused, "dataset"))
	}
	var requests [][]string
	for _, owner := range orAll(nil, together) {
		requests = append(requests, together[owner])
	}
	return requests, err
}

// findSkipped says why streams of the extracted datasets got no load.
func (o *outcome) findSkipped(ctx context.Context, s *session) error {
	seen := map[string]bool{}
	for _, load := range o.Loads {
		seen[load.StreamID] = true
	}
	for _, extract := range o.Extracts {
		if !extract.Status.Finished() {
			continue
		}
		of, err := api.Call[api.OneDataset](ctx, s.Client, http.MethodGet, api.Path("/import/datasets/%s", extract.DatasetID), nil)
		if err != nil {
			return err
		}
		for _, name := range of.Dataset.StreamIDs {
			if seen[name] {
				continue
			}
			seen[name] = true
			got, err := api.Call[api.OneStream](ctx, s.Client, http.MethodGet, api.Path("/import/streams/%s", name), nil)
			if err != nil {
				return err
			}
			o.noteSkipped(&got.Stream)
		}
	}
	return nil
}

func (o *outcome) noteSkipped(stream *run.Stream) {
	skip := func(code, format string, args ...any) {
		o.Skipped = append(o.Skipped, skipped{stream.ID, code, fmt.Sprintf(format, args...)})
	}
	switch owed := count(stream.Owed); {
	case stream.Problem != nil:
		skip(stream.Problem.Code, "%s", stream.Problem.Message)
	case !stream.IsEnabled:
	case stream.IsProviderPaused:
		skip(run.CodeProviderPaused, "its provider is paused, with %s owed; run `waybill resume --provider %s`", owed, stream.ProviderID)
	case stream.IsPaused:
		skip(run.CodeStreamPaused, "it is paused, with %s owed; run `waybill resume %s`", owed, stream.ID)
	case stream.IsCircuitBroken:
		skip(run.CodeCircuitBroken, "its circuit breaker is set, with %s owed (%s); mend the destination, then run `waybill reset %s`", owed, stream.CircuitBrokenError.Message, stream.ID)
	case stream.HeldUntil != nil:
		skip(string(destinations.RateLimited), "its destination asked it to wait until %s, with %s owed; `waybill reset %s` ends the wait", when(stream.HeldUntil), owed, stream.ID)
	}
}

func (p *program) conclude(ctx context.Context, s *session, result outcome) error {
	err := p.output(result, func(w io.Writer) {
		for _, skipped := range result.Skipped {
			fmt.Fprintf(w, "load    %s: skipped: %s\n", skipped.StreamID, printable(skipped.Message))
		}
	})
	s.settle(ctx)
	if err == nil && !result.wentWell(p.allowPartial) {
		return errReported
	}
	return err
}
