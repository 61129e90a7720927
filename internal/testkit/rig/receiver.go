package rig

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"testing"
)

// Receiver is an endpoint on a real HTTP server. It records every request,
// answers by a script, and keeps the highest version of each record that it
// accepts. It needs no Rig, and is safe for concurrent use.
type Receiver struct {
	URL string

	closing  chan struct{}
	mu       sync.Mutex
	script   func(*Request) Reply
	requests []*Request
	taken    int
	kept     map[string]map[string]Record // by stream and ID
}

// Request is one that a receiver got.
type Request struct {
	// N counts the receiver's requests from 1.
	N int `json:"-"`
	// Path includes the query.
	Method, Path string      `json:"-"`
	Header       http.Header `json:"-"`
	Body         []byte      `json:"-"`
	Stream       string      `json:"-"`
	// Records has a batch's records, or the one that travelled alone.
	Records      []Record                    `json:"records"`
	BatchID      string                      `json:"batch_id"`
	PresignedURL string                      `json:"presigned_url"`
	Ack          struct{ URL, Token string } `json:"ack"`
}

// Record is one version of a record, as a receiver sees it.
type Record struct {
	ID        string          `json:"id"`
	Version   int64           `json:"version"`
	IsDeleted bool            `json:"is_deleted"`
	Data      json.RawMessage `json:"data"`
}

// Has reports whether the request carries a record.
func (r *Request) Has(id string) bool {
	return slices.ContainsFunc(r.Records, func(record Record) bool { return record.ID == id })
}

// Reply is an answer. The zero Reply is 200.
type Reply struct {
	Status int
	Header map[string]string
	Body   string
	// Wait, if not nil, holds the answer back until it is closed or the client has gone.
	Wait <-chan struct{}
	// Drop cuts the connection in place of an answer.
	Drop bool
	// Apply keeps the records although the answer is not a 2xx.
	Apply bool
}

// NewReceiver starts a receiver that accepts everything, and stops with the test.
func NewReceiver(t testing.TB) *Receiver {
	r := &Receiver{closing: make(chan struct{}), kept: map[string]map[string]Record{}}
	server := httptest.NewServer(http.HandlerFunc(r.serve))
	t.Cleanup(func() { close(r.closing); server.Close() })
	r.URL = server.URL
	return r
}

// Script decides the answers from now on. It is called concurrently, and may block.
func (r *Receiver) Script(script func(*Request) Reply) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.script = script
}

// Always gives one answer from now on.
func (r *Receiver) Always(reply Reply) { r.Script(func(*Request) Reply { return reply }) }

// Requests returns every request so far, in order of arrival.
func (r *Receiver) Requests() []*Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requests)
}

// Take returns the requests since the last Take.
func (r *Receiver) Take() []*Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	fresh := slices.Clone(r.requests[r.taken:])
	r.taken = len(r.requests)
	return fresh
}

// Live returns the data of a stream's records that are not deleted, by ID.
func (r *Receiver) Live(stream string) map[string]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	live := map[string]string{}
	for id, record := range r.kept[stream] {
		if !record.IsDeleted {
			live[id] = string(record.Data)
		}
	}
	return live
}

// IDs lists the records of some requests in order, with a minus before each delete.
func IDs(requests []*Request) (ids []string) {
	for _, request := range requests {
		for _, record := range request.Records {
			if record.IsDeleted {
				record.ID = "-" + record.ID
			}
			ids = append(ids, record.ID)
		}
	}
	return ids
}

func (r *Receiver) serve(w http.ResponseWriter, raw *http.Request) {
	body, err := io.ReadAll(raw.Body)
	if err != nil {
		panic(http.ErrAbortHandler) // The sender died in mid-request.
	}
	request := &Request{Method: raw.Method, Path: raw.RequestURI, Header: raw.Header, Body: body, Stream: raw.Header.Get("X-Waybill-Stream-Id")}
	if id, _ := url.PathUnescape(raw.Header.Get("X-Waybill-Record-Id")); id != "" {
		version, _ := strconv.ParseInt(raw.Header.Get("X-Waybill-Record-Version"), 10, 64)
		request.Records = []Record{{ID: id, Version: version, IsDeleted: raw.Header.Get("X-Waybill-Deleted") == "true", Data: body}}
	} else {
		_ = json.Unmarshal(body, request) // An alert or a custom body has no records.
	}
	r.mu.Lock()
	r.requests = append(r.requests, request)
	request.N = len(r.requests)
	script := r.script
	r.mu.Unlock()

	var reply Reply
	if script != nil {
		reply = script(request)
	}
	status := cmp.Or(reply.Status, http.StatusOK)
	if reply.Apply || status/100 == 2 && !reply.Drop {
		r.keep(request)
	}
	if reply.Wait != nil {
		select {
		case <-reply.Wait:
		case <-raw.Context().Done():
		case <-r.closing:
		}
	}
	if reply.Drop {
		panic(http.ErrAbortHandler)
	}
	for name, value := range reply.Header {
		w.Header().Set(name, value)
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, reply.Body)
}

func (r *Receiver) keep(request *Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.kept[request.Stream] == nil {
		r.kept[request.Stream] = map[string]Record{}
	}
	kept := r.kept[request.Stream]
	for _, record := range request.Records {
		if record.Version > kept[record.ID].Version {
			kept[record.ID] = record
		}
	}
}
