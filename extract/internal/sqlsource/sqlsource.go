// Package sqlsource holds what the database sources share: finding a table,
// preparing a user's query, and handing rows to a sink.
package sqlsource

import (
	"errors"
	"strings"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/transform/names"
	"github.com/waybill/waybill/schemas"
)

// ConnectTimeout bounds connecting and logging in, unless the URL sets another.
const ConnectTimeout = 15 * time.Second

// Target is what a dataset reads. Exactly one field is set.
type Target struct {
	// Table is spelled as the user typed it.
	Table string
	// SQL is one statement with nothing after it, so that it can be a subquery.
	SQL string
}

// NewTarget checks a dataset's table and sql keys.
func NewTarget(dialect Dialect, table, sql string) (Target, error) {
	table, sql = strings.TrimSpace(table), strings.TrimSpace(sql)
	if (table == "") == (sql == "") {
		return Target{}, errors.New("set either table or sql, and not both")
	}
	if table != "" {
		return Target{Table: table}, nil
	}
	sql, err := dialect.statement(sql)
	return Target{SQL: sql}, err
}

// Subquery makes a statement fit a FROM clause.
func Subquery(sql string) string {
	return "(" + sql + ") AS waybill"
}

// Cursor returns the index of the bound's column, or -1 if there is no bound,
// no such column, or a time that SQL cannot spell.
func Cursor(columns []schemas.Column, since *extract.Bound) int {
	if since == nil || !since.IsNumber && (since.Time.Year() < 1 || since.Time.Year() > 9999) {
		return -1
	}
	known := make([]string, len(columns))
	for i, column := range columns {
		known[i] = column.Name
	}
	return names.Index(known, since.Column)
}

// ErrURL stands in for a parser's own error, which may quote the password.
var ErrURL = errors.New("url is malformed: check its form, and percent-encode any of @ : / ? # % in the password")

// CheckURL refuses a URL whose password holds a raw /, ? or #. Parsers take
// the pieces for a host or a database, which their errors then show.
func CheckURL(raw string) error {
	_, rest, _ := strings.Cut(raw, "://")
	end := strings.IndexAny(rest, "/?#")
	if end < 0 {
		return nil
	}
	path, query, _ := strings.Cut(rest[end:], "?")
	if strings.Contains(path, "@") {
		return ErrURL
	}
	for parameter := range strings.SplitSeq(query, "&") {
		if name, _, _ := strings.Cut(parameter, "="); strings.Contains(name, "@") {
			return ErrURL
		}
	}
	return nil
}
