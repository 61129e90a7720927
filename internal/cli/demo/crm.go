package demo

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
)

// crm is the tour's receiver. As any receiver should, it keeps the highest
// version of each record, deleted ones too.
type crm struct {
	mu       sync.Mutex
	versions map[string]int64
	records  map[string]map[string]string
	// down fails every request, and busy the next one.
	down, busy bool
	seen       []string
}

func (c *crm) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/customers/{id}", c.customer)
	mux.HandleFunc("POST /alerts", c.alert)
	return mux
}

func (c *crm) customer(w http.ResponseWriter, r *http.Request) {
	var record map[string]string
	unreadable := r.Method == http.MethodPut && json.NewDecoder(r.Body).Decode(&record) != nil
	version, _ := strconv.ParseInt(r.Header.Get("X-Waybill-Record-Version"), 10, 64)
	id, status, answer := r.PathValue("id"), http.StatusOK, ""

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case unreadable:
		status = http.StatusBadRequest
	case c.down:
		status, answer = http.StatusInternalServerError, "the database is down"
	case c.busy:
		c.busy, status, answer = false, http.StatusTooManyRequests, "Retry-After: 1"
		w.Header().Set("Retry-After", "1")
	case record != nil && !strings.Contains(record["email"], "@"):
		status, answer = http.StatusUnprocessableEntity, "email has no @"
	case version <= c.versions[id]:
	case record == nil:
		c.versions[id] = version
		delete(c.records, id)
	default:
		c.versions[id], c.records[id] = version, record
	}
	c.seen = append(c.seen, strings.TrimSpace(fmt.Sprintf("%s %s -> %d %s", r.Method, r.URL.Path, status, answer)))
	w.WriteHeader(status)
	fmt.Fprint(w, answer)
}

func (c *crm) alert(w http.ResponseWriter, r *http.Request) {
	var event struct{ Type string }
	if err := json.NewDecoder(r.Body).Decode(&event); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	c.with(func() { c.seen = append(c.seen, "POST /alerts "+event.Type+" -> 200") })
}

func (c *crm) with(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}
