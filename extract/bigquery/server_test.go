package bigquery

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"

	"google.golang.org/api/bigquery/v2"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sourcetest"
	"github.com/waybill/waybill/internal/testkit/testcloud"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// server answers as BigQuery's REST reference describes, with the project
// "shop" and its dataset "crm" in Zurich. It knows no SQL.
type server struct {
	options Options
	// fields and pages are the JSON of every query's columns and rows.
	fields string
	pages  []string
	total  int
	// before may answer a request itself, and says if it did.
	before func(http.ResponseWriter, *http.Request) bool

	mu        sync.Mutex
	jobs      map[string]*bigquery.JobConfigurationQuery
	polls     int
	cancelled []string
}

const zurich = "europe-west6"

func newServer(t *testing.T, fields string, total int, pages ...string) *server {
	s := &server{fields: fields, total: total, pages: pages, jobs: map[string]*bigquery.JobConfigurationQuery{}}
	mux := http.NewServeMux()
	for path, answer := range map[string]string{
		"datasets/crm":               `{"location":"` + zurich + `"}`,
		"datasets/crm/tables":        `{"tables":[{"tableReference":{"tableId":"people"}}]}`,
		"datasets/old/tables":        `{"tables":[{"tableReference":{"tableId":"leads"}}]}`,
		"datasets/crm/tables/people": `{"tableConstraints":{"primaryKey":{"columns":["id"]}}}`,
	} {
		mux.HandleFunc("GET /bigquery/v2/projects/shop/"+path, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, answer) })
	}
	mux.HandleFunc("POST /bigquery/v2/projects/{payer}/jobs", s.insert)
	mux.HandleFunc("GET /bigquery/v2/projects/{payer}/queries/{job}", s.results)
	mux.HandleFunc("POST /bigquery/v2/projects/{payer}/jobs/{job}/cancel", func(_ http.ResponseWriter, r *http.Request) {
		s.cancelled = append(s.cancelled, r.PathValue("job")+" "+r.FormValue("location"))
	})
	running := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+testcloud.GoogleToken {
			refuse(w, http.StatusUnauthorized, "required")
		} else if s.before == nil || !s.before(w, r) {
			s.mu.Lock()
			defer s.mu.Unlock()
			mux.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(running.Close)
	s.options = Options{URL: "bigquery://shop/crm?endpoint=" + running.URL, Table: "people", ServiceAccountJSON: testcloud.GoogleKey(t)}
	return s
}

func refuse(w http.ResponseWriter, status int, reason string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"error":{"code":%d,"message":"No.","errors":[{"reason":%q}]}}`, status, reason)
}

func (s *server) insert(w http.ResponseWriter, r *http.Request) {
	var job bigquery.Job
	_ = json.NewDecoder(r.Body).Decode(&job)
	switch query := job.Configuration.Query; {
	case query.UseLegacySql == nil || *query.UseLegacySql:
		refuse(w, http.StatusBadRequest, "invalidQuery")
	case job.Configuration.DryRun:
		fmt.Fprintf(w, `{"statistics":{"query":{"statementType":"SELECT","schema":{"fields":[%s]}}}}`, s.fields)
	case s.jobs[job.JobReference.JobId] != nil:
		refuse(w, http.StatusConflict, "duplicate")
	default:
		s.jobs[job.JobReference.JobId] = query
		_, _ = io.WriteString(w, `{"status":{"state":"RUNNING"}}`)
	}
}

func (s *server) results(w http.ResponseWriter, r *http.Request) {
	s.polls++
	page, _ := strconv.Atoi(r.FormValue("pageToken"))
	next := ""
	if page+1 < len(s.pages) {
		next = strconv.Itoa(page + 1)
	}
	switch {
	case s.jobs[r.PathValue("job")] == nil || r.FormValue("location") != zurich || r.FormValue("formatOptions.useInt64Timestamp") != "true":
		refuse(w, http.StatusNotFound, "notFound")
	case s.polls == 1:
		_, _ = io.WriteString(w, `{"jobComplete":false}`)
	default:
		fmt.Fprintf(w, `{"jobComplete":true,"schema":{"fields":[%s]},"totalRows":"%d","pageToken":%q,"rows":[%s]}`, s.fields, s.total, next, s.pages[page])
	}
}

func (s *server) read(t *testing.T, since *extract.Bound) (*sourcetest.Sink, extract.Result, error) {
	return sourcetest.Open(func(_, _, _ string) (extract.Source, error) { return New(s.options) }).Try(t, "", "", "", since)
}

// onlyJob returns the one job that was paid for.
func (s *server) onlyJob(t *testing.T) (id string, query *bigquery.JobConfigurationQuery) {
	t.Helper()
	if len(s.jobs) != 1 {
		t.Fatalf("%d jobs ran", len(s.jobs))
	}
	for id, query = range s.jobs {
		break
	}
	return id, query
}
