// Package sqlsource is the one source behind every database. It finds the
// table, writes the statement and applies the cursor; a vendor supplies a
// [Dialect], a table of [Type]s and a [Session].
package sqlsource

import (
	"errors"
	"strings"
	"time"
)

// ConnectTimeout bounds connecting and logging in, unless the URL sets another.
const ConnectTimeout = 15 * time.Second

// target is what a dataset reads. Exactly one field is set.
type target struct {
	// table is spelled as the user typed it.
	table string
	// sql is one statement with nothing after it, so that it can be a subquery.
	sql string
}

func newTarget(dialect Dialect, table, sql string) (target, error) {
	table, sql = strings.TrimSpace(table), strings.TrimSpace(sql)
	if (table == "") == (sql == "") {
		return target{}, errors.New("set either table or sql, and not both")
	}
	if table != "" {
		return target{table: table}, nil
	}
	sql, err := dialect.statement(sql)
	return target{sql: sql}, err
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
