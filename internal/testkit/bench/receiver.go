//go:build linux

package main

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"
)

// slowAnswer is how long the slow receiver takes over a request.
const slowAnswer = 50 * time.Millisecond

// receiver counts records and discards them.
type receiver struct {
	*httptest.Server
	records atomic.Int64
}

func startReceiver() *receiver {
	r, mux := new(receiver), http.NewServeMux()
	buffers := sync.Pool{New: func() any { return new(bytes.Buffer) }}
	mux.HandleFunc("/batch", func(_ http.ResponseWriter, request *http.Request) {
		body := buffers.Get().(*bytes.Buffer)
		defer buffers.Put(body)
		body.Reset()
		if _, err := body.ReadFrom(request.Body); err == nil {
			r.records.Add(int64(bytes.Count(body.Bytes(), []byte(`version":`))))
		}
	})
	record := func(_ http.ResponseWriter, request *http.Request) {
		if _, err := io.Copy(io.Discard, request.Body); err == nil {
			r.records.Add(1)
		}
	}
	mux.HandleFunc("/record", record)
	mux.HandleFunc("/slow", func(w http.ResponseWriter, request *http.Request) {
		time.Sleep(slowAnswer)
		record(w, request)
	})
	r.Server = httptest.NewServer(mux)
	return r
}
