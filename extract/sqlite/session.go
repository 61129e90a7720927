package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"modernc.org/libc"
	_ "modernc.org/sqlite" // registers the driver
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/waybill/waybill/extract/internal/sqlsource"
)

func filePath(options Options) (string, error) {
	path := options.URL
	for _, scheme := range []string{"sqlite:", "sqlite3:", "file:"} {
		if rest, found := strings.CutPrefix(options.URL, scheme); found {
			// Parameters are dropped: how the file is opened is not the URL's to say.
			rest, _, _ = strings.Cut(strings.TrimPrefix(rest, "//"), "?")
			var err error
			if path, err = url.PathUnescape(rest); err != nil {
				return "", fmt.Errorf("url: %w; write a %% in the path as %%25", err)
			}
		}
	}
	if path == "" || path == ":memory:" || strings.Contains(path, "://") {
		return "", errors.New("url must be the path of a SQLite file, such as data/app.db")
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(options.Dir, path)
	}
	return filepath.Abs(path)
}

// session is one read-only transaction.
type session struct {
	db     *sql.DB
	conn   *sql.Conn
	tables []sqlsource.Table
}

func open(ctx context.Context, path string) (*session, error) {
	// SQLite's own error names neither the file nor the cause.
	if info, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("%w; check the source's url", err)
	} else if info.IsDir() {
		return nil, fmt.Errorf("%s is a folder; the source's url must name the database file", path)
	}
	at := url.URL{
		Scheme:   "file",
		Path:     "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		RawQuery: fmt.Sprintf("mode=ro&_pragma=busy_timeout(%d)", sqlsource.ConnectTimeout.Milliseconds()),
	}
	db, err := sql.Open("sqlite", at.String())
	if err != nil {
		return nil, err
	}
	s := &session{db: db}
	if s.conn, err = db.Conn(ctx); err == nil {
		err = s.begin(ctx)
	}
	if err != nil {
		s.close()
		return nil, fmt.Errorf("opening %s: %w", path, err)
	}
	return s, nil
}

func (s *session) begin(ctx context.Context) error {
	if _, err := s.conn.ExecContext(ctx, "BEGIN"); err != nil {
		return err
	}
	rows, err := sqlsource.Strings(ctx, s.conn, "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'")
	for _, row := range rows {
		s.tables = append(s.tables, sqlsource.Table{Schema: "main", Name: row[0], Visible: true})
	}
	return err
}

// interruptOn stops a running statement when ctx ends, until stop is called.
// The driver does so only up to a statement's first row, and exports neither
// its handle nor a way to interrupt.
func (s *session) interruptOn(ctx context.Context) (stop func()) {
	var handle uintptr
	_ = s.conn.Raw(func(conn any) error {
		if field := reflect.Indirect(reflect.ValueOf(conn)).FieldByName("db"); field.Kind() == reflect.Uintptr {
			handle = uintptr(field.Uint())
		}
		return nil
	})
	done := make(chan struct{})
	unlink := context.AfterFunc(ctx, func() {
		defer close(done)
		if handle != 0 {
			thread := libc.NewTLS()
			defer thread.Close()
			sqlite3.Xsqlite3_interrupt(thread, handle)
		}
	})
	return func() {
		if !unlink() {
			<-done // the handle must outlive the call
		}
	}
}

func (s *session) close() {
	if s.conn != nil {
		_ = s.conn.Close()
	}
	_ = s.db.Close()
}
