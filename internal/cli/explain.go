package cli

import (
	"io"
	"net/http"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/server/api"
)

func (p *program) explainCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "explain STREAM ID",
		Short: "Show one record's way from source to answer",
		Args:  takes(2),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			return p.withStreams(ctx, args[:1], func(s *session, _ *config.Config) error {
				got, err := api.Call[api.OneRecord](ctx, s.Client, http.MethodGet, api.Path("/import/streams/%s/records/%s", args[0], args[1]), nil)
				if err != nil {
					return err
				}
				return p.output(got, func(w io.Writer) { printRecord(w, &got.Record) })
			})
		},
	}
}

func printRecord(w io.Writer, r *run.Record) {
	status := string(r.Status)
	if r.DeleteDelivered() {
		status = "deleted: its delete was delivered"
	}
	rows := [][]string{{"Record", r.ID}, {"Status", status}, {"Source row", string(r.Source)}}
	add := func(label, text string) { rows = append(rows, []string{label, text}) }
	if r.SourceError != nil {
		add("Row failed", r.SourceError.String())
	}
	if r.IsDeleted {
		add("Deleted", "yes, at the source")
	}
	if r.Filtered {
		add("Filter", "leaves it out")
	}
	if string(r.Data) != "null" {
		add("Mapped", string(r.Data))
	}
	if r.Problem != nil {
		add("Validation", r.Problem.Code+": "+r.Problem.Message)
	} else if !r.IsDeleted && !r.Filtered {
		add("Validation", "passed")
	}
	if r.Version != 0 {
		add("Version", strconv.FormatInt(r.Version, 10))
	}
	if a := r.LastAttempt; a == nil {
		add("Last attempt", "none")
	} else {
		add("Last attempt", when(&a.At)+", in load "+a.LoadID+", with idempotency key "+a.BatchID)
		answer := run.Failure{Status: a.Status, Message: a.Message}.String()
		if a.Code != "" {
			answer += " (" + a.Code + ")"
		}
		if answer != "" {
			add("Answer", answer)
		}
		if a.Acknowledgement != "" {
			add("Acknowledged", string(a.Acknowledgement))
		}
	}
	add("Next", r.Next)
	table(w, rows)
}
