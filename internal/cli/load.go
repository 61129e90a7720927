package cli

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/server/api"
)

func (p *program) loadCommand() *cobra.Command {
	var options run.LoadOptions
	var destination string
	command := &cobra.Command{
		Use:   "load STREAM",
		Short: "Send what a stream owes, without reading its source",
		Args: func(command *cobra.Command, args []string) error {
			if destination == "" {
				return takes(1)(command, args)
			}
			if len(args) > 0 || len(options.RecordIDs) > 0 {
				return errors.New("--destination takes every stream into it, and goes with neither a STREAM nor --record")
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			if !slices.Contains([]run.Resend{"", run.ResendRejected, run.ResendAll}, options.Resend) {
				return usagef("--resend takes rejected or all, not %q", options.Resend)
			}
			return p.withStreams(ctx, args, func(s *session, _ *config.Config) (err error) {
				streams := args
				if destination != "" {
					if streams, err = s.streamsInto(ctx, destination); err != nil {
						return err
					}
				}
				return p.load(ctx, s, streams, options, destination != "")
			})
		},
	}
	flags := command.Flags()
	flags.StringVar(&destination, "destination", "", "in place of a STREAM, take every stream into the destination with this `NAME`")
	flags.StringArrayVar(&options.RecordIDs, "record", nil, "send the record with this `ID` again; may be repeated")
	flags.StringVar((*string)(&options.Resend), "resend", "", "send the `rejected|all` records again")
	flags.BoolVar(&options.MarkDelivered, "mark-delivered", false, "send nothing: the destination already has every record")
	flags.BoolVar(&options.AllowDeletes, "allow-deletes", false, "let more than max_deletes leave the filter this once")
	p.partialFlag(command)
	return command
}

// load lets a stream that may not load be skipped, if it is one of many.
func (p *program) load(ctx context.Context, s *session, streams []string, options run.LoadOptions, many bool) error {
	var queued []run.Run
	var left []skipped
	for _, stream := range streams {
		got, err := api.Call[api.OneLoad](ctx, s.Client, http.MethodPost, api.Path("/import/streams/%s/load", stream), options)
		if refusal, ok := errors.AsType[*api.Error](err); ok && many && refusal.GetStatus() == http.StatusConflict {
			left = append(left, skipped{stream, refusal.Detail.Code, refusal.Message})
			continue
		}
		if err != nil {
			return err
		}
		queued = append(queued, got.Load)
	}
	result, err := p.follow(ctx, s, queued)
	if err != nil {
		return err
	}
	result.Skipped = left
	return p.conclude(ctx, s, result)
}

// streamsInto returns a destination's enabled streams, each behind those that
// it comes after.
func (s *session) streamsInto(ctx context.Context, destination string) (ordered []string, err error) {
	streams, err := s.streams(ctx, "", destination)
	if err != nil {
		return nil, err
	}
	left := map[string]run.Stream{}
	for _, stream := range streams {
		left[stream.ID] = stream
	}
	var take func(string)
	take = func(name string) {
		stream := left[name]
		if delete(left, name); !stream.IsEnabled {
			return
		}
		for _, earlier := range stream.After {
			take(earlier)
		}
		ordered = append(ordered, name)
	}
	for _, stream := range streams {
		take(stream.ID)
	}
	if len(ordered) == 0 {
		return nil, usagef("no enabled stream goes into destination %q", destination)
	}
	return ordered, nil
}
