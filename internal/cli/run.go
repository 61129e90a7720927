package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"github.com/waybill/waybill/internal/config"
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
		!slices.ContainsFunc(o.Skipped, func(s skipped) bool { return s.Code == run.CodeCircuitBroken })
}

func extractFlags(command *cobra.Command, options *run.ExtractOptions) {
	command.Flags().BoolVar(&options.Full, "full", false, "read every row, whatever the cursor says")
	command.Flags().BoolVar(&options.AllowDeletes, "allow-deletes", false, "go past max_deletes this once")
	command.Flags().BoolVar(&options.Rekey, "rekey", false, "accept a changed primary key: old keys are deleted, new ones sent")
}

func (p *program) partialFlag(command *cobra.Command) {
	command.Flags().BoolVar(&p.allowPartial, "allow-partial", false, "exit with 0 if only single rows or records failed")
}

func (p *program) runCommand() *cobra.Command {
	var options run.ExtractOptions
	command := &cobra.Command{
		Use:   "run [DATASET...]",
		Short: "Extract, then load, once",
		RunE: func(command *cobra.Command, args []string) error {
			return p.extract(command.Context(), args, options)
		},
	}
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
			return p.extract(command.Context(), args, options)
		},
	}
	extractFlags(command, &options)
	p.partialFlag(command)
	return command
}

func (p *program) extract(ctx context.Context, datasets []string, options run.ExtractOptions) error {
	c, err := p.loadConfig()
	if err != nil {
		return err
	}
	if err := known("dataset", c.Datasets, datasets...); err != nil {
		return err
	}
	if len(c.Datasets) == 0 {
		return usagef("the config has no datasets; `waybill init` writes one that does")
	}
	return p.withSession(ctx, c, func(s *session) error {
		queued, err := api.Call[api.Extracts](ctx, s.Client, http.MethodPost, "/import/extracts", api.ExtractsRequest{DatasetIDs: orAll(datasets, c.Datasets), ExtractOptions: options})
		if err != nil {
			return err
		}
		result, err := p.follow(ctx, s, queued.Extracts)
		if err == nil && options.Loads() && ctx.Err() == nil {
			err = result.findSkipped(ctx, s, c)
		}
		if err != nil {
			return err
		}
		return p.conclude(ctx, s, result)
	})
}

// findSkipped says why streams of the extracted datasets got no load.
func (o *outcome) findSkipped(ctx context.Context, s *session, c *config.Config) error {
	seen := map[string]bool{}
	for _, load := range o.Loads {
		seen[load.StreamID] = true
	}
	for _, extract := range o.Extracts {
		for _, configured := range c.StreamsOf(extract.DatasetID) {
			name := configured.Name
			if seen[name] || !configured.IsEnabled || !extract.Status.Finished() {
				continue
			}
			seen[name] = true
			got, err := api.Call[api.OneStream](ctx, s.Client, http.MethodGet, api.Path("/import/streams/%s", name), nil)
			if err != nil {
				return err
			}
			if stream := got.Stream; stream.IsPaused {
				o.Skipped = append(o.Skipped, skipped{name, run.CodeStreamPaused, fmt.Sprintf("it is paused, with %s owed; run `waybill resume %s`", count(stream.Owed), name)})
			} else if stream.IsCircuitBroken {
				o.Skipped = append(o.Skipped, skipped{name, run.CodeCircuitBroken, fmt.Sprintf("its circuit breaker is set, with %s owed (%s); mend the destination, then run `waybill reset %s`",
					count(stream.Owed), stream.CircuitBrokenError.Message, name)})
			}
		}
	}
	return nil
}

// withStreams opens a session once the config is known to have the streams.
func (p *program) withStreams(ctx context.Context, streams []string, work func(*session, *config.Config) error) error {
	c, err := p.loadConfig()
	if err != nil {
		return err
	}
	if err := known("stream", c.Streams, streams...); err != nil {
		return err
	}
	return p.withSession(ctx, c, func(s *session) error { return work(s, c) })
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
