// Command go receives Waybill's batches, and prints each change that it applies.
package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
)

type record struct {
	ID        string `json:"id"`
	Version   int64  `json:"version"`
	IsDeleted bool   `json:"is_deleted"`
	Data      struct {
		Email string `json:"email"`
	} `json:"data"`
}

type receiver struct {
	key    []byte
	mu     sync.Mutex
	latest map[[2]string]record // Your database. Deleted records stay, for their version.
}

func (s *receiver) verify(header http.Header, body []byte) bool {
	timestamp := header.Get("webhook-timestamp")
	seconds, err := strconv.ParseInt(timestamp, 10, 64)
	if err != nil || time.Since(time.Unix(seconds, 0)).Abs() > 5*time.Minute {
		return false
	}
	mac := hmac.New(sha256.New, s.key)
	mac.Write([]byte(header.Get("webhook-id") + "." + timestamp + "."))
	mac.Write(body)
	want := "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
	for signature := range strings.FieldsSeq(header.Get("webhook-signature")) {
		if hmac.Equal([]byte(signature), []byte(want)) {
			return true
		}
	}
	return false
}

func (s *receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 64<<20))
	if err != nil || !s.verify(r.Header, body) {
		http.Error(w, "bad signature", http.StatusUnauthorized)
		return
	}
	var batch struct {
		ProviderID string   `json:"provider_id"`
		Records    []record `json:"records"`
	}
	if err := json.Unmarshal(body, &batch); err != nil || batch.Records == nil {
		http.Error(w, "not a batch of users", http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	acks := []map[string]string{}
	for _, record := range batch.Records {
		key := [2]string{batch.ProviderID, record.ID}
		switch {
		case record.Version <= s.latest[key].Version: // A repeat, or overtaken.
		case !record.IsDeleted && !strings.Contains(record.Data.Email, "@"):
			acks = append(acks, map[string]string{"id": record.ID, "status": "rejected", "error_code": "bad_email", "message": "no @"})
		default:
			s.latest[key] = record
			fmt.Println(map[bool]string{false: "stored", true: "deleted"}[record.IsDeleted], record.ID, record.Version)
		}
	}
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(map[string]any{"acknowledgements": acks, "rest": "accepted"}); err != nil {
		log.Print(err)
	}
}

func main() {
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(os.Getenv("WEBHOOK_SECRET"), "whsec_"))
	if err != nil || len(key) == 0 {
		log.Fatal("set WEBHOOK_SECRET to the destination's secret")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Getenv("PORT")) //nolint:noctx // It lasts as long as the program.
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening on http://" + listener.Addr().String())
	log.Fatal(http.Serve(listener, &receiver{key: key, latest: map[[2]string]record{}}))
}
