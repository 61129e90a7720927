// Package sqlite reads a dataset from a table, view or query in a SQLite file.
package sqlite

import (
	"context"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sqlsource"
)

// Options says what to read. Exactly one of Table and SQL is set.
type Options struct {
	// URL is the file's path, alone or after sqlite:, sqlite:// or file:.
	URL string
	// Dir is where a relative path starts; if empty, the working directory.
	Dir string
	// Table names a table or view.
	Table string
	// SQL is one query.
	SQL string
}

// Backquotes, because a name in double quotes that matches nothing is text.
var dialect = sqlsource.Dialect{NameQuote: '`', Brackets: true}

// New checks the options and returns their source. It does not open the file.
func New(options Options) (extract.Source, error) {
	path, err := filePath(options)
	if err != nil {
		return nil, err
	}
	return file(path).vendor().Source(options.Table, options.SQL)
}

// Tables lists the tables and views at options.URL, as Options.Table takes them.
func Tables(ctx context.Context, options Options) ([]string, error) {
	path, err := filePath(options)
	if err != nil {
		return nil, err
	}
	return file(path).vendor().Tables(ctx)
}

// file is the absolute path of a database.
type file string

func (f file) vendor() sqlsource.Vendor[sqlsource.Encoder] {
	return sqlsource.Vendor[sqlsource.Encoder]{Dialect: dialect, Connect: f.open}
}
