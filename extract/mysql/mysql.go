// Package mysql reads a dataset from a MySQL or MariaDB table, view or query.
package mysql

import (
	"context"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sqlsource"
)

// Options says what to read. Exactly one of Table and SQL is set.
type Options struct {
	// URL is mysql://user:password@host:3306/database, or the form
	// user:password@tcp(host:3306)/database.
	URL string
	// Table names a table or view, with or without its database.
	Table string
	// SQL is one query.
	SQL string
}

var dialect = sqlsource.Dialect{NameQuote: '`', Escaping: `'"`, HashComments: true, SpacedDashes: true}

// New checks the options and returns their source. It does not connect.
func New(options Options) (extract.Source, error) {
	if _, err := parseURL(options.URL); err != nil {
		return nil, err
	}
	return options.vendor().Source(options.Table, options.SQL)
}

// Tables lists the tables and views at options.URL, as Options.Table takes them.
func Tables(ctx context.Context, options Options) ([]string, error) {
	return options.vendor().Tables(ctx)
}

func (o Options) vendor() sqlsource.Vendor[sqlsource.Encoder] {
	return sqlsource.Vendor[sqlsource.Encoder]{Dialect: dialect, Connect: o.connect}
}
