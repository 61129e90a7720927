package riverqueue

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
)

// quiet passes on one of River's warnings or errors a minute, redacted. While
// PostgreSQL is away, each of its services complains several times a second.
type quiet struct {
	next      slog.Handler
	redact    func(string) string
	sometimes *rate.Sometimes
}

func newLogger(next slog.Handler, redact func(string) string) *slog.Logger {
	return slog.New(quiet{next, redact, &rate.Sometimes{Interval: time.Minute}})
}

func (q quiet) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && q.next.Enabled(ctx, slog.LevelWarn)
}

func (q quiet) Handle(ctx context.Context, r slog.Record) (err error) {
	q.sometimes.Do(func() {
		clean := slog.NewRecord(r.Time, slog.LevelWarn, "job queue: "+q.redact(r.Message), r.PC)
		r.Attrs(func(a slog.Attr) bool {
			clean.AddAttrs(slog.String(a.Key, q.redact(a.Value.String())))
			return true
		})
		err = q.next.Handle(ctx, clean)
	})
	return err
}

func (q quiet) WithAttrs([]slog.Attr) slog.Handler { return q }
func (q quiet) WithGroup(string) slog.Handler      { return q }
