package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/waybill/waybill/extract/internal/sqlsource"
)

// session is one read-only connection.
type session struct {
	db      *sql.DB
	conn    *sql.Conn
	socket  net.Conn
	now     time.Time // in the server's zone
	mariaDB bool
	json    []string // the planned table's columns that hold JSON though their type is text
}

func (o Options) connect(ctx context.Context) (sqlsource.Session[sqlsource.Encoder], error) {
	config, err := parseURL(o.URL)
	if err != nil {
		return nil, err
	}
	s := &session{}
	config.DialFunc = func(ctx context.Context, network, address string) (_ net.Conn, err error) {
		s.socket, err = new(net.Dialer).DialContext(ctx, network, address)
		return s.socket, err
	}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, fmt.Errorf("url: %w", err)
	}
	s.db = sql.OpenDB(connector)
	// The driver's own timeout covers the dial but not the login.
	ctx, cancel := context.WithTimeout(ctx, config.Timeout)
	defer cancel()
	if s.conn, err = s.db.Conn(ctx); err == nil {
		err = s.begin(ctx)
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("connecting to %s: %w", config.Addr, err)
	}
	return s, nil
}

func (s *session) begin(ctx context.Context) error {
	var now, version string
	var offset int
	err := s.conn.QueryRowContext(ctx, "SELECT UTC_TIMESTAMP(6), TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(), NOW()), VERSION() LIMIT 1").
		Scan(&now, &offset, &version)
	if err != nil {
		return err
	}
	if s.now, err = time.Parse(time.DateTime, now); err != nil {
		return err
	}
	s.now, s.mariaDB = s.now.In(time.FixedZone("", offset)), strings.Contains(version, "MariaDB")
	for _, statement := range []string{
		// A TIMESTAMP is printed in the session's zone, without naming it. A
		// server's sql_select_limit would end a result early and call it whole.
		"SET time_zone = '+00:00', sql_select_limit = 18446744073709551615, net_write_timeout = 3600",
		"SET SESSION TRANSACTION READ ONLY",
		"START TRANSACTION",
	} {
		if _, err := s.conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) Clock(context.Context) (time.Time, error) { return s.now, nil }

func (s *session) Close() {
	if s.conn != nil {
		_ = s.conn.Close()
	}
	_ = s.db.Close()
}

// Tables lists the URL's database and the one named. If the URL names none, it
// lists all but the system's.
func (s *session) Tables(ctx context.Context, schema string) ([]sqlsource.Table, error) {
	rows, err := sqlsource.Strings(ctx, s.conn, `
		SELECT table_schema, table_name, CAST(table_schema AS BINARY) <=> CAST(DATABASE() AS BINARY)
		FROM information_schema.tables
		WHERE table_schema = DATABASE() OR LOWER(table_schema) = LOWER(?)
		   OR DATABASE() IS NULL AND table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')`, schema)
	tables := make([]sqlsource.Table, len(rows))
	for i, row := range rows {
		tables[i] = sqlsource.Table{Schema: row[0], Name: row[1], Visible: row[2] == "1"}
	}
	return tables, err
}

func (s *session) Key(ctx context.Context, table sqlsource.Table) ([]string, error) {
	rows, err := sqlsource.Strings(ctx, s.conn, `
		SELECT column_name FROM information_schema.statistics
		WHERE table_schema = ? AND table_name = ? AND index_name = 'PRIMARY' ORDER BY seq_in_index`, table.Schema, table.Name)
	var key []string
	for _, row := range rows {
		key = append(key, row[0])
	}
	return key, err
}
