package httpclient

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

func TestWrittenRequestIsNeverRepeated(t *testing.T) {
	for _, offersHTTP2 := range []bool{false, true} {
		var cut atomic.Int32
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Idempotency-Key") != "k" || r.ProtoMajor != 1 || r.ContentLength < 0 {
				t.Errorf("%s %s, length %d: %v", r.Method, r.Proto, r.ContentLength, r.Header)
			}
			if _, _ = io.ReadAll(r.Body); r.URL.Path == "/cut" {
				cut.Add(1)
				panic(http.ErrAbortHandler)
			}
		}))
		client := New(1)
		if server.EnableHTTP2 = offersHTTP2; offersHTTP2 {
			server.StartTLS()
			roots := x509.NewCertPool()
			roots.AddCert(server.Certificate())
			client.Transport.(sendOnce).TLSClientConfig = &tls.Config{RootCAs: roots}
		} else {
			server.Start()
		}
		defer server.Close()
		for _, method := range []string{"GET", "HEAD", "OPTIONS", "POST", "PUT", "DELETE"} {
			for _, body := range []string{"", "{}"} {
				cut.Store(0)
				// Only a connection that has been used before invites a replay.
				for _, path := range []string{"/warm", "/cut"} {
					request, _ := http.NewRequestWithContext(t.Context(), method, server.URL+path, strings.NewReader(body))
					request.Header.Set("Idempotency-Key", "k")
					request.Header.Set("X-Idempotency-Key", "k")
					response, err := client.Do(request)
					if err == nil {
						response.Body.Close()
					}
					if (err != nil) != (path == "/cut") {
						t.Fatalf("%s %s: %v", method, path, err)
					}
				}
				if cut.Load() != 1 {
					t.Errorf("%s with body %q arrived %d times", method, body, cut.Load())
				}
			}
		}
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	server := httptest.NewServer(http.RedirectHandler("/login", http.StatusFound))
	defer server.Close()
	request, _ := http.NewRequestWithContext(t.Context(), "POST", server.URL, nil)
	response, err := New(1).Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusFound {
		t.Error(response.Status)
	}
}
