package snowflake

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/internal/sourcetest"
)

func TestMain(m *testing.M) {
	if os.Getenv("SNOWFLAKE_DISABLE_PLATFORM_DETECTION") != "true" {
		fmt.Println("no test is run, since the driver would ask clouds' metadata addresses")
		os.Exit(1)
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type object = map[string]any

// server speaks enough of Snowflake's protocol to put the real driver before
// answers that an emulator does not give. It knows no SQL.
type server struct {
	*httptest.Server
	// columns are those of every query, and result is added to the answer to a read.
	columns []object
	result  object
	chunk   http.HandlerFunc
	// onRead, if set, is called in place of answering a read.
	onRead func(*http.Request)

	mu         sync.Mutex
	login      login
	statements []string
	sessions   int
}

type login struct {
	Token       string `json:"TOKEN"`
	Parameters  object `json:"SESSION_PARAMETERS"`
	Environment struct {
		Platform []string `json:"PLATFORM"`
	} `json:"CLIENT_ENVIRONMENT"`
}

func newServer(t *testing.T, columns ...object) *server {
	s := &server{columns: columns}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

func (s *server) options() Options {
	return Options{URL: "snowflake://me@acme-eu/shop/public?endpoint=" + s.URL, Password: "hunter2", SQL: "SELECT 1"}
}

func (s *server) read(t *testing.T, o Options, since *extract.Bound) (*sourcetest.Sink, extract.Result, error) {
	return sourcetest.Open(func(_, _, _ string) (extract.Source, error) { return New(o) }).Try(t, "", "", "", since)
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/chunk") {
		s.chunk(w, r)
		return
	}
	var request struct {
		Data    login
		SQLText string
	}
	_ = json.NewDecoder(r.Body).Decode(&request)
	data := object{}
	s.mu.Lock()
	switch r.URL.Path {
	case "/session/v1/login-request":
		s.login, s.sessions, data["token"] = request.Data, s.sessions+1, "session"
	case "/session":
		s.sessions--
	case "/queries/v1/query-request":
		s.statements = append(s.statements, request.SQLText)
		data = object{"rowtype": s.columns, "queryResultFormat": "json"}
	}
	s.mu.Unlock()
	if strings.Contains(request.SQLText, "FROM") && !strings.HasSuffix(request.SQLText, "LIMIT 0") {
		if s.onRead != nil {
			s.onRead(r)
		}
		maps.Copy(data, s.result)
	}
	_ = json.NewEncoder(w).Encode(object{"success": true, "data": data})
}

// stream returns Arrow's form of batches of rows, each given as JSON, and where each batch ends.
func stream(t *testing.T, fields []arrow.Field, batches ...string) (content []byte, ends []int) {
	var buffer bytes.Buffer
	schema := arrow.NewSchema(fields, nil)
	writer := ipc.NewWriter(&buffer, ipc.WithSchema(schema))
	for _, rows := range batches {
		batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(rows))
		must(t, err)
		must(t, writer.Write(batch))
		ends = append(ends, buffer.Len())
	}
	must(t, writer.Close())
	return buffer.Bytes(), ends
}
