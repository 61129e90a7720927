package postgres

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/waybill/waybill/extract/internal/sqlsource"
)

// begin pins how values are printed, for the transaction alone so that a
// pooler can hand the connection on. What a query means is left as it is:
// DateStyle keeps its order of day and month, and TimeZone and lc_monetary
// stay, since the encoders read any zone and any currency's format.
const begin = `BEGIN READ ONLY;
SET LOCAL DateStyle = ISO;
SET LOCAL IntervalStyle = iso_8601;
SET LOCAL bytea_output = hex;
SET LOCAL extra_float_digits = 3;
SELECT (extract(epoch FROM now()) * 1000000)::int8, extract(timezone FROM now())::int4, scale(0::money::numeric)`

// session is one read-only transaction.
type session struct {
	conn       *pgconn.PgConn
	now        time.Time // in the session's zone
	moneyScale int       // digits after the point in the database's currency
	codecs     map[uint32]codec
}

func parseURL(raw string) (*pgconn.Config, error) {
	isURL := strings.HasPrefix(raw, "postgres://") || strings.HasPrefix(raw, "postgresql://")
	if keyword, _, found := strings.Cut(raw, "="); !isURL && (!found || strings.Contains(keyword, ":")) {
		return nil, errors.New("url must look like postgres://user:password@host:5432/database")
	}
	if isURL && sqlsource.CheckURL(raw) != nil {
		return nil, sqlsource.ErrURL
	}
	config, err := pgconn.ParseConfig(raw)
	if err != nil {
		return nil, withoutURL(err, raw, isURL)
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = sqlsource.ConnectTimeout
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "waybill"
	}
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		return pgproto3.NewFrontend(bufio.NewReaderSize(r, 256<<10), w)
	}
	return config, nil
}

// withoutURL keeps of a parse error what cannot hold the password.
func withoutURL(err error, raw string, isURL bool) error {
	if missing, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("url: %w", missing)
	}
	parse, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if _, malformed := url.Parse(raw); !ok || !isURL || malformed != nil {
		return sqlsource.ErrURL
	}
	parse.ConnString = "url"
	return parse
}

func (o Options) connect(ctx context.Context) (sqlsource.Session[reader], error) {
	// Parsed each time, so that renewed certificates and password files are read.
	config, err := parseURL(o.URL)
	if err != nil {
		return nil, err
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	s := &session{conn: conn, codecs: map[uint32]codec{}}
	results, err := conn.Exec(ctx, begin).ReadAll()
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("starting a read-only transaction: %w", err)
	}
	row := results[len(results)-1].Rows[0]
	s.now = time.UnixMicro(integer(row[0])).In(time.FixedZone("", int(integer(row[1]))))
	s.moneyScale = int(integer(row[2]))
	return s, nil
}

// integer reads a number that the server printed.
func integer(text []byte) int64 {
	n, _ := strconv.ParseInt(string(text), 10, 64)
	return n
}

func (s *session) Clock(context.Context) (time.Time, error) { return s.now, nil }

func (s *session) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if !s.conn.IsClosed() && !s.conn.IsBusy() {
		// A pooler discards a connection that is left in a transaction.
		_ = s.conn.Exec(ctx, "ROLLBACK").Close()
	}
	_ = s.conn.Close(ctx)
	// A cancelled query is stopped on the server in the background.
	select {
	case <-s.conn.CleanupDone():
	case <-ctx.Done():
	}
}

// explain adds the server's advice to its error.
func explain(err error) error {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok && server.Hint != "" {
		return fmt.Errorf("%w. %s", err, server.Hint)
	}
	return err
}

func (s *session) query(ctx context.Context, sql, param string) ([][][]byte, error) {
	result := s.conn.ExecParams(ctx, sql, [][]byte{[]byte(param)}, nil, nil, nil).Read()
	return result.Rows, result.Err
}

// Tables leaves out the system's schemas, but for the one named.
func (s *session) Tables(ctx context.Context, schema string) ([]sqlsource.Table, error) {
	rows, err := s.query(ctx, `
		SELECT n.nspname, c.relname, pg_table_is_visible(c.oid), c.relispartition
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
		  AND (n.nspname !~ '^(pg_|information_schema$)' OR n.nspname::text = $1)`, schema)
	var tables []sqlsource.Table
	for _, row := range rows {
		tables = append(tables, sqlsource.Table{Schema: string(row[0]), Name: string(row[1]), Visible: string(row[2]) == "t", Unlisted: string(row[3]) == "t"})
	}
	return tables, err
}

func (s *session) Key(ctx context.Context, table sqlsource.Table) ([]string, error) {
	rows, err := s.query(ctx, `
		SELECT a.attname
		FROM pg_constraint c JOIN pg_attribute a ON a.attrelid = c.conrelid AND a.attnum = ANY (c.conkey)
		WHERE c.conrelid = $1::regclass AND c.contype = 'p'
		ORDER BY array_position(c.conkey, a.attnum)`, dialect.Quote(table.Schema, table.Name))
	var key []string
	for _, row := range rows {
		key = append(key, string(row[0]))
	}
	return key, err
}
