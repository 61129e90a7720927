package cli

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/server/api"
)

func (p *program) resetCommand() *cobra.Command {
	return p.changeCommand("reset", "Clear the circuit breaker, so that the next load goes ahead", run.StreamChange{IsCircuitBroken: new(false)})
}

func (p *program) pauseCommand() *cobra.Command {
	return p.changeCommand("pause", "Stop loads; extracts go on, and their changes stay owed", run.StreamChange{IsPaused: new(true)})
}

func (p *program) resumeCommand() *cobra.Command {
	return p.changeCommand("resume", "Let loads of a paused stream run again", run.StreamChange{IsPaused: new(false)})
}

func (p *program) changeCommand(name, short string, change run.StreamChange) *cobra.Command {
	var destination string
	command := &cobra.Command{
		Use:   name + " STREAM...",
		Short: short,
		RunE: func(command *cobra.Command, streams []string) error {
			ctx := command.Context()
			if len(streams) == 0 && destination == "" {
				return usagef("name the streams to %s, or give --destination NAME", name)
			}
			c, err := p.loadConfig()
			if err != nil {
				return err
			}
			if err := known("stream", c.Streams, streams...); err != nil {
				return err
			}
			if err := known("destination", c.Destinations, destination); destination != "" && err != nil {
				return err
			}
			for _, stream := range slices.Sorted(maps.Keys(c.Streams)) {
				if c.Streams[stream].Destination == destination && !slices.Contains(streams, stream) {
					streams = append(streams, stream)
				}
			}
			return p.withSession(ctx, c, func(s *session) error {
				changed := api.Streams{Streams: []run.Stream{}}
				for _, stream := range streams {
					got, err := api.Call[api.OneStream](ctx, s.Client, http.MethodPatch, api.Path("/import/streams/%s", stream), api.StreamPatch{Stream: change})
					if err != nil {
						return err
					}
					changed.Streams = append(changed.Streams, got.Stream)
				}
				defer s.settle(ctx)
				return p.output(changed, func(w io.Writer) {
					for _, stream := range changed.Streams {
						fmt.Fprintf(w, "%s: %s, %s owed\n", stream.ID, stream.State(), count(stream.Owed))
						if stream.NeedsAttention {
							fmt.Fprintf(w, "  It still needs attention (%s): %s\n", stream.Attention.Reason, printable(stream.Attention.Cause))
						}
					}
				})
			})
		},
	}
	command.Flags().StringVar(&destination, "destination", "", "take every stream into the destination with this `NAME`")
	return command
}
