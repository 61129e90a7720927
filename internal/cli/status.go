package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/server/api"
)

type status struct {
	Datasets []run.Dataset `json:"datasets"`
	Streams  []run.Stream  `json:"streams"`
}

func (p *program) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show each dataset and stream: last run, next run, owed, breaker",
		Args:  takes(0),
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			return p.withStreams(ctx, nil, func(s *session, _ *config.Config) (err error) {
				var found status
				if found.Datasets, err = api.List(ctx, s.Client, "/import/datasets?page_size=1000", 0, func(page api.Datasets) []run.Dataset { return page.Datasets }); err != nil {
					return err
				}
				if found.Streams, err = api.List(ctx, s.Client, "/import/streams?page_size=1000", 0, func(page api.Streams) []run.Stream { return page.Streams }); err != nil {
					return err
				}
				return p.output(found, found.print)
			})
		},
	}
}

func (s status) print(w io.Writer) {
	var notes []string
	rows := [][]string{{"DATASET", "RECORDS", "LAST EXTRACT", "NEXT"}}
	for _, d := range s.Datasets {
		rows = append(rows, []string{d.ID, count(d.Records), lastRun(d.LastRun, d.ActiveRun), when(d.NextRunAt)})
		if d.LastRun != nil && d.LastRun.Error != nil {
			notes = append(notes, d.ID+": "+d.LastRun.Error.Message)
		}
	}
	table(w, rows)

	rows = [][]string{{"STREAM", "STATE", "OWED", "AWAITING ACK", "LAST LOAD"}}
	for _, stream := range s.Streams {
		rows = append(rows, []string{stream.ID, stream.State(), count(stream.Owed), count(stream.AwaitingAck), lastRun(stream.LastRun, stream.ActiveRun)})
		if stream.IsCircuitBroken {
			notes = append(notes, fmt.Sprintf("%s: the circuit breaker has been set since %s: %s. Mend the destination, then run `waybill reset %[1]s`.",
				stream.ID, when(stream.CircuitBrokenAt), stream.CircuitBrokenError.Message))
		} else if stream.LastRun != nil && stream.LastRun.Error != nil {
			notes = append(notes, stream.ID+": "+stream.LastRun.Error.Message)
		}
		notes = append(notes, stream.Notices...)
	}
	fmt.Fprintln(w)
	table(w, rows)
	if len(notes) > 0 {
		fmt.Fprintln(w)
	}
	for _, note := range notes {
		fmt.Fprintln(w, printable(note))
	}
}

func lastRun(last, active *run.Run) string {
	switch {
	case active != nil && active.Status == run.Running:
		return "running since " + when(active.StartedAt)
	case last == nil:
		return "never"
	}
	return string(last.Status) + " " + when(last.EndedAt)
}
