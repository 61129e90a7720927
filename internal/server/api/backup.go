package api

import (
	"context"
	"io"
	"log/slog"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
)

// RouteBackup adds the route that answers with what write writes. It must be
// called before the API serves.
func (a *API) RouteBackup(write func(context.Context, io.Writer) error) {
	operation := op("GET /backup", "get-backup", "An archive of the whole state, keys included, for waybill restore")
	operation.Responses = map[string]*huma.Response{"200": {Description: "The archive", Content: map[string]*huma.MediaType{"application/zip": {}}}}
	route(a, operation, func(context.Context, *struct{}) (*huma.StreamResponse, error) {
		return &huma.StreamResponse{Body: func(ctx huma.Context) {
			r, w := humago.Unwrap(ctx)
			w.Header().Set("Content-Type", "application/zip")
			w.Header().Set("Cache-Control", "no-store")
			body := &watchedWriter{Writer: w}
			err := write(r.Context(), body)
			if err == nil || r.Context().Err() != nil {
				return
			}
			message := a.Engine.Config().Redact(err.Error())
			slog.Error("a backup failed", "error", message)
			if body.used {
				panic(http.ErrAbortHandler) // Only a broken connection can still tell the client.
			}
			newError(http.StatusInternalServerError, "", message).write(w)
		}}, nil
	})
}

type watchedWriter struct {
	io.Writer
	used bool
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	w.used = true
	return w.Writer.Write(p)
}
