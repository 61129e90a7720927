// Package load sends a stream's destination what it is owed, and keeps the
// stream's ledger of what became of each record.
//
// A record goes through four steps, each in its own file: decide whether it is
// owed, mark it in the ledger, send it, and record the outcome. The mark is
// durable before the request leaves, so a crash can repeat a record but never
// lose one.
package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jonboulle/clockwork"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/outbound/pace"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
)

// Job is work on one stream. It is how package pipeline drives this one: its
// fields are of internal types, so other modules cannot make one.
type Job struct {
	Config      *config.Config
	Stream      *config.Stream
	Destination destinations.Destination
	Lake        lake.Lake
	Clock       clockwork.Clock
	// StreamKey and DatasetKey are what the lake knows the stream and its
	// dataset by, and outlast a rename. Empty means the name.
	StreamKey, DatasetKey string
	// FirstProvider is the provider that a ledger which stores none was
	// delivered under. Empty means the present one.
	FirstProvider string

	// The rest is for Run.

	ID      uuid.UUID
	Options run.LoadOptions
	// AsOf is the dataset's Seq when MarkDelivered was asked for.
	AsOf uint64
	// Probe sends one request at most.
	Probe bool
	Gate  *pace.Gate
	// Grace is how long requests in flight may go on once the context ends.
	Grace time.Duration
	// AckTarget, if not nil, says where a batch is acknowledged.
	AckTarget func(batch uuid.UUID) (url, token string)
	// Progress, if not nil, is called now and then.
	Progress func(run.Counts)
	// Observe, if not nil, is called after each request.
	Observe func(outcome destinations.Outcome, took time.Duration)
}

// Run sends what the stream owes. If the context ends, so does the load, and
// whatever was not accepted stays owed.
func (j *Job) Run(ctx context.Context) (run.Report, error) {
	t := newTally(j)
	err := j.write(ctx, func(s *session) error {
		if j.Options.MarkDelivered && s.view.Dataset().Seq != j.AsOf {
			return run.Errorf(run.BlameConfig, run.CodeDatasetChanged, "dataset %q changed after its records were said to be delivered, so none was marked; ask again if the destination has these too", j.Stream.Dataset)
		}
		if err := s.checkColumns(); err != nil {
			return err
		}
		if err := s.markForResend(ctx, t); err != nil {
			return err
		}
		if err := s.guardFilter(ctx); err != nil {
			return err
		}
		if notice := j.Moved(s.state); notice != "" {
			t.report.Notices = append(t.report.Notices, notice)
		}
		return s.deliverAll(ctx, t)
	})
	return t.end(err)
}

// session is a job's hold on a stream: a snapshot, the rules to read it by,
// and the ledger if it may write.
type session struct {
	*Job
	*rules
	view   lake.View
	ledger lake.Ledger
	state  lake.Stream
}

// read runs work on a snapshot.
func (j *Job) read(ctx context.Context, work func(*session) error) error {
	s := &session{Job: j}
	if err := s.look(ctx); err != nil {
		return err
	}
	defer func() { _ = s.view.Close() }()
	return work(s)
}

// write runs work as the ledger's writer.
func (j *Job) write(ctx context.Context, work func(*session) error) (err error) {
	ledger, err := j.Lake.Ledger(ctx, j.streamKey())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, ledger.Close()) }()
	return j.read(ctx, func(s *session) error {
		s.ledger = ledger
		// A position that no longer holds must go before any entry is written
		// under the new rules, or going back to the old would trust it again.
		if s.state != s.view.Stream() {
			if err := ledger.Advance(ctx, s.state); err != nil {
				return err
			}
		}
		return work(s)
	})
}

// look takes a new snapshot, and brings the stream's state up to the job.
func (s *session) look(ctx context.Context) error {
	view, err := s.Lake.View(ctx, s.datasetKey(), s.streamKey())
	if err != nil {
		return err
	}
	s.view, s.state = view, view.Stream()
	if s.Options.Resend == run.ResendAll {
		s.state.Generation, s.state.Position = s.state.Generation+1, 0
	}
	if s.state.Target == "" || s.Options.Resend == run.ResendAll || s.Options.MarkDelivered {
		s.state.Target = s.target()
	}
	if s.rules, err = newRules(s.Job, s.state, view.Dataset().Reading); err != nil {
		return errors.Join(err, view.Close())
	}
	if s.state.Shape != s.shape || s.state.Dataset != s.datasetKey() {
		s.state.Shape, s.state.Dataset, s.state.Position = s.shape, s.datasetKey(), 0
	}
	return nil
}

func (s *session) checkColumns() error {
	if err := s.mapper.Check(s.reading.Columns); err != nil {
		return run.Errorf(run.BlameConfig, run.CodeUnknownColumn, "%s: stream %q: %v", s.Config.At("streams", s.Stream.Name), s.Stream.Name, err)
	}
	return nil
}

// changed yields the records that changed since the stream's position, but for
// those that Unsettled yields anyway.
func (s *session) changed(ctx context.Context, yield func(*lake.Candidate) error) error {
	return s.view.Records(ctx, lake.Span{Since: s.state.Position}, func(c *lake.Candidate) error {
		if c.Entry.Unsettled() {
			return nil
		}
		return yield(c)
	})
}

// candidates yields, once, every record that may be owed, in sending order.
func (s *session) candidates(ctx context.Context, yield func(*lake.Candidate) error) error {
	if err := s.changed(ctx, yield); err != nil {
		return err
	}
	return s.view.Unsettled(ctx, yield)
}

func (j *Job) destination() *config.Destination { return j.Config.Destinations[j.Stream.Destination] }
func (j *Job) dataset() *config.Dataset         { return j.Config.Datasets[j.Stream.Dataset] }

func (j *Job) streamKey() string  { return cmp.Or(j.StreamKey, j.Stream.Name) }
func (j *Job) datasetKey() string { return cmp.Or(j.DatasetKey, j.Stream.Dataset) }

func (j *Job) origin() destinations.Origin {
	return destinations.Origin{ProviderID: j.Config.Sources[j.dataset().Source].ProviderID, StreamID: j.Stream.Name, LoadID: j.ID.String()}
}

func (j *Job) target() string { return j.destination().Target() }

// Moved returns a notice if the destination no longer points where the
// stream's records were delivered, and otherwise nothing.
func (j *Job) Moved(state lake.Stream) string {
	if state.Target == "" || state.Target == j.target() {
		return ""
	}
	return fmt.Sprintf("stream %q was delivered to %s and now points at %s; records delivered before are not sent again until you run `waybill load %[1]s --resend all` (or --mark-delivered, if they are there already)",
		j.Stream.Name, state.Target, j.target())
}
