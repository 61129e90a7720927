// Package sourcetest is the suite that every database source passes, run
// against a real server.
package sourcetest

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/schemas"
)

// Sink keeps what a source gives, and refuses values that are not canonical.
type Sink struct {
	Now     time.Time
	Columns []schemas.Column
	// Rows holds each row's values, joined by |.
	Rows []string
	// Failures holds each failed row's values, then ": " and the cause.
	Failures []string
	// Each, if set, is called for every row in place of keeping it.
	Each func() error
}

func (s *Sink) Clock(now time.Time) { s.Now = now }

func (s *Sink) Begin(part extract.Part) error {
	s.Columns = part.Columns
	return nil
}

func (s *Sink) Row(_ int, values [][]byte) error {
	if len(values) != len(s.Columns) {
		return fmt.Errorf("%d values for %d columns", len(values), len(s.Columns))
	}
	if s.Each != nil {
		return s.Each()
	}
	for _, value := range values {
		if canonical, err := schemas.AppendJSON(nil, value); err != nil || !bytes.Equal(canonical, value) {
			return fmt.Errorf("%s is not canonical JSON", value)
		}
	}
	s.Rows = append(s.Rows, string(bytes.Join(values, []byte("|"))))
	return nil
}

func (s *Sink) Object(_ int, object []byte) error {
	return fmt.Errorf("a database gave the object %s", object)
}

func (s *Sink) Fail(_ int, values [][]byte, cause error) error {
	s.Failures = append(s.Failures, fmt.Sprintf("%s: %v", bytes.Join(values, []byte("|")), cause))
	return nil
}

// Open makes a source from a URL, and a table or a query.
type Open func(url, table, sql string) (extract.Source, error)

// Try reads a dataset to its end.
func (open Open) Try(t testing.TB, url, table, sql string, since *extract.Bound) (*Sink, extract.Result, error) {
	sink := &Sink{}
	source, err := open(url, table, sql)
	if err != nil {
		return sink, extract.Result{}, err
	}
	result, err := source.Read(t.Context(), extract.Request{Since: since}, sink)
	return sink, result, err
}

// Read is Try for a whole read that must succeed.
func (open Open) Read(t testing.TB, url, table, sql string) *Sink {
	t.Helper()
	sink, _, err := open.Try(t, url, table, sql, nil)
	if err != nil {
		t.Fatalf("reading %s%s: %v", table, sql, err)
	}
	return sink
}
