package pipeline

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/transform/mapping"
)

// TestSource tries each dataset of a source.
func (e *Engine) TestSource(ctx context.Context, source string) ([]run.DatasetTest, error) {
	s := e.setup.Load()
	if s.Sources[source] == nil {
		return nil, s.unknown("source", source)
	}
	tests := []run.DatasetTest{}
	for _, name := range slices.Sorted(maps.Keys(s.Datasets)) {
		if s.Datasets[name].Source == source {
			tests = append(tests, TestDataset(ctx, s.Config, name, s.sources[name]))
		}
	}
	return tests, nil
}

// TestDataset connects to a dataset's source, and checks the columns that the
// dataset and its streams name. It needs no state.
func TestDataset(ctx context.Context, c *config.Config, dataset string, source extract.Source) run.DatasetTest {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	test := run.DatasetTest{DatasetID: dataset}
	err := run.Protect(func() (err error) {
		job := extract.Job{Config: c, Dataset: c.Datasets[dataset], Source: source}
		if test.Columns, err = job.Check(ctx); err != nil {
			return err
		}
		for _, stream := range c.StreamsOf(dataset) {
			mapper, err := mapping.New(mapping.Spec{Mappings: stream.Mappings, Filter: stream.Filter})
			if err == nil {
				err = mapper.Check(test.Columns)
			}
			if err != nil {
				return run.Errorf(run.BlameConfig, run.CodeUnknownColumn, "%s: stream %q: %v", c.At("streams", stream.Name), stream.Name, err)
			}
		}
		return nil
	})
	test.Error = (&setup{Config: c}).cleanError(err)
	return test
}
