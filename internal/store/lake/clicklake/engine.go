package clicklake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	drivercolumn "github.com/ClickHouse/clickhouse-go/v2/lib/column"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/waybill/waybill/internal/outbound/clickurl"
)

// engine runs statements on ClickHouse.
type engine struct {
	conn       driver.Conn
	options    *clickhouse.Options
	replicated bool
	password   string
}

// connect checks the server, and opens connections that carry the lake's settings.
func connect(ctx context.Context, address string, replicated bool) (*engine, error) {
	plain, err := dial(address, func(fromURL clickhouse.Settings) clickhouse.Settings { return fromURL })
	if err != nil {
		return nil, err
	}
	defer plain.conn.Close()
	if err := checkServer(ctx, plain); err != nil {
		return nil, err
	}
	e, err := dial(address, func(fromURL clickhouse.Settings) clickhouse.Settings { return settingsFor(fromURL, replicated) })
	if err == nil {
		e.replicated = replicated
	}
	return e, err
}

func dial(address string, settings func(fromURL clickhouse.Settings) clickhouse.Settings) (*engine, error) {
	options, err := clickurl.Parse(address)
	if err != nil {
		// The driver's error can quote the password.
		return nil, errors.New("the lake's ClickHouse URL is not valid; write it as clickhouse://user:password@host:9000/database " +
			"or http://user:password@host:8123/database, with special characters percent-encoded")
	}
	options.Settings = settings(options.Settings)
	options.MaxOpenConns = cmp.Or(options.MaxOpenConns, 64)
	// This covers a whole statement, such as the diff of a large dataset.
	options.ReadTimeout = cmp.Or(options.ReadTimeout, 6*time.Hour)
	e := &engine{options: options, password: options.Auth.Password}
	e.conn, err = clickhouse.Open(options)
	return e, e.explain(err)
}

// apart returns the engine with connections of its own, which the caller closes.
// Each of the driver's keeps a buffer as large as its largest insert.
func (e *engine) apart() (_ *engine, err error) {
	other := *e
	if other.conn, err = clickhouse.Open(e.options); err != nil {
		return nil, e.explain(err)
	}
	return &other, nil
}

func (e *engine) exec(ctx context.Context, statement string) error {
	return e.inTurn(ctx, func() error { return e.conn.Exec(ctx, statement) })
}

// query calls each for every row, and returns its error as it is.
func (e *engine) query(ctx context.Context, statement string, each func(driver.Rows) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var rows driver.Rows
	if err := e.inTurn(ctx, func() (err error) {
		rows, err = e.conn.Query(ctx, statement)
		return err
	}); err != nil {
		return err
	}
	defer func() {
		cancel() // or Close would read the rest
		_ = rows.Close()
	}()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return e.explain(cmp.Or(rows.Err(), ctx.Err()))
}

// count returns the number of a query's rows.
func (e *engine) count(ctx context.Context, query string) (int64, error) {
	var count int64
	answered := int64(0)
	err := e.query(ctx, `SELECT toInt64(count()) FROM (`+query+`)`, func(rows driver.Rows) error { answered++; return rows.Scan(&count) })
	if err != nil {
		return 0, err
	}
	return count, miscount("counts", answered, 1)
}

// insertsAtOnce is how many inserts one stage makes at a time. The engine gives
// each a single thread, and replicas make them take turns.
func (e *engine) insertsAtOnce() int {
	if e.replicated {
		return 1
	}
	return 2
}

// column is part of an insert. Its values are a slice that the driver takes.
type column struct {
	name, kind string
	values     any
}

// insert may clear the columns.
func (e *engine) insert(ctx context.Context, table string, columns ...column) error {
	var names []string
	var types []clickhouse.ColumnNameAndType
	for _, c := range columns {
		names, types = append(names, c.name), append(types, clickhouse.ColumnNameAndType{Name: c.name, Type: c.kind})
	}
	// With the types given, the driver does not ask for them each time.
	ctx = clickhouse.Context(ctx, clickhouse.WithColumnNamesAndTypes(types))
	return e.inTurn(ctx, func() error {
		batch, err := e.conn.PrepareBatch(ctx, "INSERT INTO "+table+" ("+strings.Join(names, ", ")+")")
		if err != nil {
			return err
		}
		defer batch.Close()
		for i, c := range columns {
			if texts, ok := c.values.([]string); ok && c.kind == "String" {
				if err := reserve(batch.Columns()[i], texts); err != nil {
					return err
				}
			}
			if err := batch.Column(i).Append(c.values); err != nil {
				return err
			}
		}
		if !e.replicated { // It is not repeated, and the driver has two copies of its own.
			clear(columns)
		}
		return batch.Send()
	})
}

// blank is never written, and so takes no memory.
var blank [16 << 20]byte

// reserve makes room in one of the driver's columns, which would otherwise
// allocate five times its size as it grows.
func reserve(c drivercolumn.Interface, texts []string) error {
	size := 0
	for _, text := range texts {
		size += len(text)
	}
	defer c.Reset()
	return c.AppendRow(blank[:min(size, len(blank))])
}

// inTurn repeats a call while a replica refuses it because another insert has
// yet to reach its quorum. A statement may then have stored some of its rows
// twice, so each must bear that or notice it.
func (e *engine) inTurn(ctx context.Context, call func() error) error {
	const (
		unsatisfiedQuorumForPreviousWrite = 286
		replicaIsNotInQuorum              = 289
		attempts                          = 200
	)
	for attempt := 1; ; attempt++ {
		err := call()
		refusal, ok := errors.AsType[*clickhouse.Exception](err)
		if !ok || attempt == attempts || refusal.Code != unsatisfiedQuorumForPreviousWrite && refusal.Code != replicaIsNotInQuorum {
			return e.explain(err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(rand.N(time.Duration(attempt) * 5 * time.Millisecond)):
		}
	}
}

func (e *engine) explain(err error) error {
	if err == nil {
		return nil
	}
	const valueIsNonZero = 395 // from throwIf
	if refusal, ok := errors.AsType[*clickhouse.Exception](err); ok && refusal.Code == valueIsNonZero {
		err = errBehind
	}
	// A failed request quotes its URL, which holds the statement.
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = noAnswer{request.Err}
	}
	if e.password != "" && strings.Contains(err.Error(), e.password) {
		err = maskedError{strings.ReplaceAll(err.Error(), e.password, "***"), err}
	}
	return fmt.Errorf("the lake's ClickHouse: %w", err)
}

type maskedError struct {
	text  string
	cause error
}

func (m maskedError) Error() string { return m.text }
func (m maskedError) Unwrap() error { return m.cause }

// quote makes a string literal of any bytes. It leaves nothing that the
// server or the driver could take for a quote or a placeholder.
func quote(text string) string {
	const digits = "0123456789abcdef"
	literal := append(make([]byte, 0, len(text)+2), '\'')
	for _, c := range []byte(text) {
		if '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c == '-' {
			literal = append(literal, c)
		} else {
			literal = append(literal, '\\', 'x', digits[c>>4], digits[c&15])
		}
	}
	return string(append(literal, '\''))
}

// tickList makes an array literal. No tick or owner is 0, which keeps it from
// being empty.
func tickList(ticks []uint64) string {
	list := []byte("[0")
	for _, tick := range ticks {
		list = strconv.AppendUint(append(list, ','), tick, 10)
	}
	return string(append(list, ']'))
}
