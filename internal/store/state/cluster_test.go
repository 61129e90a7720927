package state

import (
	"testing"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

func TestNoDefaultOfPostgresReachesASession(t *testing.T) {
	t.Parallel()
	for commit, want := range map[string]string{"off": "on", "remote_apply": "remote_apply"} {
		opened, err := Open(t.Context(), config.State{
			ClickHouse: config.Secret(testserver.ClickHouseHTTP(t)),
			Postgres: config.Secret(testserver.Postgres(t) + "&default_transaction_isolation=serializable&statement_timeout=20000&lock_timeout=1" +
				"&idle_session_timeout=20000&DateStyle=SQL&row_security=on&synchronous_commit=" + commit),
		})
		if err != nil {
			t.Fatal(err)
		}
		defer opened.Close()
		var got string
		err = opened.Postgres.QueryRowContext(t.Context(), `SELECT string_agg(current_setting(name), '; ') FROM unnest(ARRAY[
			'transaction_isolation', 'statement_timeout', 'lock_timeout', 'idle_session_timeout', 'DateStyle', 'row_security', 'synchronous_commit']) name`).Scan(&got)
		if want := "read committed; 0; 0; 0; ISO, MDY; off; " + want; err != nil || got != want {
			t.Errorf("got %q (%v), want %q", got, err, want)
		}
	}
}
