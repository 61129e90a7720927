package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/config/schedule"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/server/app"
	"github.com/waybill/waybill/pipeline"
)

// shownRuns is how many of a schedule's next times check prints.
const shownRuns = 3

type checked struct {
	OK       bool             `json:"ok"`
	Warnings []config.Problem `json:"warnings"`
	Datasets []checkedDataset `json:"datasets"`

	streams   int
	connected bool
}

type checkedDataset struct {
	run.DatasetTest
	NextRuns []time.Time `json:"next_runs"`
	NextFull []time.Time `json:"next_full_runs,omitempty"`
}

func (p *program) checkCommand() *cobra.Command {
	var connect, printSchema bool
	command := &cobra.Command{
		Use:   "check",
		Short: "Validate the config and show the next run times",
		Args:  takes(0),
		RunE: func(command *cobra.Command, _ []string) error {
			if printSchema {
				_, err := p.Stdout.Write(config.Schema())
				return err
			}
			c, err := p.loadConfig()
			if err != nil {
				return err
			}
			sources, err := app.Check(c, p.Adapters)
			if err != nil {
				return err
			}
			result := checked{OK: true, Warnings: append([]config.Problem{}, c.Warnings...), Datasets: []checkedDataset{}, streams: len(c.Streams), connected: connect}
			for _, name := range slices.Sorted(maps.Keys(c.Datasets)) {
				d := c.Datasets[name]
				dataset := checkedDataset{run.DatasetTest{DatasetID: name}, nextRuns(d.Schedule, d.Timezone), nextRuns(d.FullSchedule, d.Timezone)}
				if connect {
					dataset.DatasetTest = pipeline.TestDataset(command.Context(), c, name, sources[name])
				}
				result.OK, result.Datasets = result.OK && dataset.Error == nil, append(result.Datasets, dataset)
			}
			if err := p.output(result, result.print); err != nil || result.OK {
				return err
			}
			return errReported
		},
	}
	command.Flags().BoolVar(&connect, "connect", false, "also try each source, and look for the tables and columns that the config names")
	command.Flags().BoolVar(&printSchema, "schema", false, "print the config's JSON Schema, for editors")
	return command
}

// nextRuns gives times in the schedule's own zone, and none for no schedule.
func nextRuns(spec, timezone string) []time.Time {
	times := []time.Time{}
	parsed, err := schedule.Parse(spec, timezone)
	zone, _ := schedule.Zone(timezone)
	for at := time.Now(); spec != "" && err == nil && len(times) < shownRuns; {
		at = parsed.Next(at)
		times = append(times, at.In(zone))
	}
	return times
}

func (c checked) print(w io.Writer) {
	for _, warning := range c.Warnings {
		fmt.Fprintf(w, "warning: %s\n", warning)
	}
	list := func(times []time.Time) string {
		var texts []string
		for _, t := range times {
			texts = append(texts, t.Format("Mon 2006-01-02 15:04:05 MST"))
		}
		return strings.Join(texts, ", ")
	}
	for _, d := range c.Datasets {
		if len(d.NextRuns) == 0 {
			fmt.Fprintf(w, "%s: no schedule; it runs when asked to\n", d.DatasetID)
		} else {
			fmt.Fprintf(w, "%s: next runs %s\n", d.DatasetID, list(d.NextRuns))
		}
		if len(d.NextFull) > 0 {
			fmt.Fprintf(w, "  full reads %s\n", list(d.NextFull))
		}
		if d.Error != nil {
			fmt.Fprintf(w, "  %s\n", printable(d.Error.Message))
		} else if c.connected {
			fmt.Fprintf(w, "  connected, and found %s\n", counted(len(d.Columns), "column"))
		}
		for _, notice := range d.Notices {
			fmt.Fprintf(w, "  note: %s\n", printable(notice))
		}
	}
	if c.OK {
		fmt.Fprintf(w, "The config is valid: %s and %s.\n", counted(len(c.Datasets), "dataset"), counted(c.streams, "stream"))
	}
}
