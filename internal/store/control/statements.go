package control

import (
	"context"
	"database/sql"
	"sync"
)

// Queries with more than preparedArgs arguments are lists of every length, and
// seldom come twice. No more than preparedQueries are kept.
const preparedArgs, preparedQueries = 24, 500

// statements keeps SQLite from parsing a query anew each time, which costs more
// than most take to run. PostgreSQL's driver has a cache of its own.
type statements struct {
	mu      sync.Mutex
	byQuery map[string]*sql.Stmt
}

// prepared returns the query as a statement of the transaction, or nil.
func (t *Tx) prepared(query string, args int) *sql.Stmt {
	if t.postgres || args > preparedArgs {
		return nil
	}
	t.statements.mu.Lock()
	statement, full := t.statements.byQuery[query], len(t.statements.byQuery) >= preparedQueries
	t.statements.mu.Unlock()
	if statement != nil {
		return t.tx.StmtContext(t.ctx, statement)
	}
	if !full {
		t.unprepared[query] = true
	}
	return nil
}

// prepare takes a connection, so it must not be called within a transaction.
func (s *statements) prepare(ctx context.Context, db *sql.DB, queries map[string]bool) {
	for query := range queries {
		statement, err := db.PrepareContext(ctx, query) //nolint:sqlclosecheck // It is kept, and closed with the database.
		if err != nil {
			continue // It runs unprepared, and then says what is wrong.
		}
		s.mu.Lock()
		if s.byQuery[query] == nil {
			s.byQuery[query], statement = statement, nil
		}
		s.mu.Unlock()
		if statement != nil {
			_ = statement.Close() // Another transaction was first.
		}
	}
}
