package control

import (
	"context"
	"database/sql"
	"encoding/json"
	"strings"
	"time"
)

// Tx is a transaction. Like a bufio.Writer it keeps its first error: from then
// on reads find nothing, writes do nothing, and the transaction fails.
type Tx struct {
	ctx context.Context
	tx  *sql.Tx
	err error

	postgres bool
	decoded  *decoded

	statements *statements
	unprepared map[string]bool
}

func (t *Tx) fail(err error) {
	if t.err == nil {
		t.err = err
	}
}

func (t *Tx) commit() error {
	if t.err != nil {
		return t.err
	}
	return t.tx.Commit()
}

// exec returns the number of rows affected.
func (t *Tx) exec(query string, args ...any) int64 {
	if t.err != nil {
		return 0
	}
	var result sql.Result
	var err error
	if statement := t.prepared(query, len(args)); statement != nil {
		defer statement.Close()
		result, err = statement.ExecContext(t.ctx, args...)
	} else {
		result, err = t.tx.ExecContext(t.ctx, query, args...)
	}
	if err != nil {
		t.fail(err)
		return 0
	}
	n, err := result.RowsAffected()
	t.fail(err)
	return n
}

// rows reads a query's result; fields says where a row's columns go.
func rows[T any](t *Tx, fields func(*T) []any, query string, args ...any) (all []T) {
	if t.err != nil {
		return nil
	}
	var result *sql.Rows
	var err error
	if statement := t.prepared(query, len(args)); statement != nil {
		defer statement.Close()
		result, err = statement.QueryContext(t.ctx, args...)
	} else {
		result, err = t.tx.QueryContext(t.ctx, query, args...)
	}
	if err != nil {
		t.fail(err)
		return nil
	}
	defer result.Close()
	for result.Next() {
		var row T
		t.fail(result.Scan(fields(&row)...))
		all = append(all, row)
	}
	if t.fail(result.Err()); t.err != nil {
		return nil
	}
	return all
}

// values reads a query of one column.
func values[T any](t *Tx, query string, args ...any) []T {
	return rows(t, func(v *T) []any { return []any{v} }, query, args...)
}

// docs reads a query of one column of JSON.
func docs[T any](t *Tx, query string, args ...any) (all []*T) {
	for _, doc := range values[[]byte](t, query, args...) {
		decoded := new(T)
		t.fail(json.Unmarshal(doc, decoded))
		all = append(all, decoded)
	}
	return all
}

func first[T any](all []T) (found T) {
	if len(all) > 0 {
		found = all[0]
	}
	return found
}

func encode[T any](t *Tx, doc T) string {
	encoded, err := json.Marshal(doc)
	t.fail(err)
	return string(encoded)
}

// nextSeq is safe because updates run one at a time.
func (t *Tx) nextSeq(table string) int64 {
	return first(values[int64](t, `SELECT COALESCE(MAX(seq), 0) + 1 FROM `+table))
}

func micros(t *time.Time) sql.NullInt64 {
	if t == nil {
		return sql.NullInt64{}
	}
	return sql.NullInt64{Int64: t.UnixMicro(), Valid: true}
}

// storable turns a name from a request that PostgreSQL would refuse into one
// that it merely does not find.
func storable(name string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(name, "\ufffd"), "\x00", "\ufffd")
}
