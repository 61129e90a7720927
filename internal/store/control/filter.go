package control

import (
	"fmt"
	"strings"
	"time"
)

// Page selects rows, newest first.
type Page struct {
	// Before is the Seq below which to start, or 0 for the newest.
	Before int64
	Size   int
}

// Period is the time from Since up to, and without, Until. A zero time leaves
// its side open.
type Period struct{ Since, Until time.Time }

// Holds reports whether a time is in the period.
func (p Period) Holds(t time.Time) bool {
	return !t.Before(p.Since) && (p.Until.IsZero() || t.Before(p.Until))
}

// where collects a query's conditions. Each method leaves out an empty value.
type where struct {
	conditions []string
	args       []any
}

func (w *where) place(value any) string {
	w.args = append(w.args, value)
	return fmt.Sprint("$", len(w.args))
}

func (w *where) equal(column, value string) {
	if value != "" {
		w.conditions = append(w.conditions, column+" = "+w.place(storable(value)))
	}
}

// among holds if any of the columns has any of the values.
func (w *where) among(values []string, columns ...string) {
	if len(values) == 0 {
		return
	}
	var places, either []string
	for _, value := range values {
		places = append(places, w.place(storable(value)))
	}
	for _, column := range columns {
		either = append(either, column+" IN ("+strings.Join(places, ", ")+")")
	}
	w.conditions = append(w.conditions, "("+strings.Join(either, " OR ")+")")
}

// during takes NULL as a time that is yet to come.
func (w *where) during(column string, p Period) {
	if !p.Since.IsZero() {
		w.conditions = append(w.conditions, fmt.Sprintf("(%s >= %s OR %[1]s IS NULL)", column, w.place(p.Since.UnixMicro())))
	}
	if !p.Until.IsZero() {
		w.conditions = append(w.conditions, column+" < "+w.place(p.Until.UnixMicro()))
	}
}

func (w *where) String() string {
	return strings.Join(append([]string{"TRUE"}, w.conditions...), " AND ")
}

// page reads the docs that meet the conditions, and reports whether there are more.
func page[T any](t *Tx, table string, p Page, w *where) ([]*T, bool) {
	if p.Before > 0 {
		w.conditions = append(w.conditions, "seq < "+w.place(p.Before))
	}
	if t.postgres { // One plan for all values would walk the table to find a rare one.
		t.exec(`SET LOCAL plan_cache_mode = force_custom_plan`)
	}
	all := docs[T](t, fmt.Sprintf(`SELECT doc FROM %s WHERE %s ORDER BY seq DESC LIMIT %d`, table, w, p.Size+1), w.args...)
	return all[:min(len(all), p.Size)], len(all) > p.Size
}
