package riverqueue

import (
	"context"
	"log/slog"
)

// quiet passes on River's warnings and errors as debug lines, redacted, and
// drops the rest. When PostgreSQL is away each of River's services complains
// several times a second; the engine says so once, and works without the queue.
type quiet struct {
	next   slog.Handler
	redact func(string) string
}

func (q quiet) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && q.next.Enabled(ctx, slog.LevelDebug)
}

func (q quiet) Handle(ctx context.Context, r slog.Record) error {
	clean := slog.NewRecord(r.Time, slog.LevelDebug, "job queue: "+q.redact(r.Message), r.PC)
	r.Attrs(func(a slog.Attr) bool {
		clean.AddAttrs(slog.String(a.Key, q.redact(a.Value.String())))
		return true
	})
	return q.next.Handle(ctx, clean)
}

func (q quiet) WithAttrs([]slog.Attr) slog.Handler { return q }
func (q quiet) WithGroup(string) slog.Handler      { return q }
