package clicklake

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/jackc/pgx/v5/pgconn"
)

// Ping fails unless both databases answer.
func (l *Lake) Ping(ctx context.Context) error {
	if err := l.pg.PingContext(ctx); err != nil {
		return inPostgres(err)
	}
	return l.engine.exec(ctx, `SELECT 1 FROM lake_records LIMIT 0`)
}

// Unreachable reports whether an error came of a database that was restarting
// or out of reach, so that the same call is likely to work later.
func (*Lake) Unreachable(err error) bool {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		// A connection's failure, a shutdown, or a session that paused in a transaction.
		return strings.HasPrefix(refusal.Code, "08") || strings.HasPrefix(refusal.Code, "57P") || refusal.Code == "25P03"
	}
	if refusal, ok := errors.AsType[*clickhouse.Exception](err); ok {
		const socketTimeout, networkError, aborted, tableIsReadOnly, queryWasCancelled, keeperException = 209, 210, 236, 242, 394, 999
		return slices.Contains([]int32{socketTimeout, networkError, aborted, tableIsReadOnly, queryWasCancelled, keeperException}, refusal.Code)
	}
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return true
	}
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return true
	}
	if _, ok := errors.AsType[noAnswer](err); ok {
		return true
	}
	return slices.ContainsFunc([]error{io.EOF, io.ErrUnexpectedEOF, driver.ErrBadConn, pgconn.ErrConnClosed}, func(lost error) bool { return errors.Is(err, lost) })
}

// noAnswer is an HTTP request that failed before it had a status.
type noAnswer struct{ error }

func (n noAnswer) Unwrap() error { return n.error }
