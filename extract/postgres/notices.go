package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// notices tells why a statement's rows may not be all that the database holds.
func (s *session) notices(ctx context.Context, statement string) (notices []string, _ error) {
	// With row_security off the server refuses what a policy would filter, and so
	// finds policies behind views and joins too.
	refusal, err := s.aside(ctx, "SET LOCAL row_security = off", func() error {
		_, err := s.conn.Prepare(ctx, "", statement, nil)
		return err
	})
	if refusal != nil && refusal.Code == "42501" {
		notices = append(notices, fmt.Sprintf(
			"row-level security may hide rows from this user (the server says: %s); to read them all, add a policy for the user or give it BYPASSRLS", refusal.Message))
	}
	if err != nil || !s.standby {
		return notices, err
	}
	// A standby of an idle primary has replayed nothing of late either, but is
	// connected and has nothing left to replay. Some hosted servers refuse to tell.
	_, err = s.aside(ctx, "", func() error {
		rows, err := s.query(ctx, `
			SELECT extract(epoch FROM now() - pg_last_xact_replay_timestamp())::int8
			WHERE pg_last_xact_replay_timestamp() < now() - $1::interval
			  AND (pg_last_wal_replay_lsn() < pg_last_wal_receive_lsn() OR NOT EXISTS (SELECT FROM pg_stat_wal_receiver))`, "5 minutes")
		for _, row := range rows {
			notices = append(notices, fmt.Sprintf("the server is a standby that is not keeping up: its latest change is %s old, and later ones were not read",
				time.Duration(integer(row[0]))*time.Second))
		}
		return err
	})
	return notices, err
}

// aside asks a question under a setting, and leaves the transaction as it was
// even if the server refuses.
func (s *session) aside(ctx context.Context, setting string, ask func() error) (*pgconn.PgError, error) {
	if err := s.conn.Exec(ctx, "SAVEPOINT aside;"+setting).Close(); err != nil {
		return nil, err
	}
	err := ask()
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	if err != nil && !refused {
		return nil, err
	}
	return refusal, s.conn.Exec(ctx, "ROLLBACK TO aside; RELEASE aside").Close()
}
