package app

import (
	"context"
	"io"

	"github.com/waybill/waybill/internal/store/backup"
)

func (a *App) backup(ctx context.Context, w io.Writer) error { return backup.Write(ctx, w, a.State) }
