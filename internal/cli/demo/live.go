package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const liveConfig = `server: {listen: %q, drain_timeout: 2s, ` + Portal + `}
retention: 24h

sources:
  shop: {vendor: files, url: .}

datasets:
  customers:
    source: shop
    glob: customers.csv
    primary_key_column: id
    schedule: "@every 10s"
  orders:
    source: shop
    glob: orders.csv
    primary_key_column: id
    columns: {id: integer, customer_id: integer, total: number}
    detect_deletes: true
    schedule: "@every 5s"

destinations:
  crm:
    type: webhook_record
    request_template: {method: PUT, uri: "RECEIVER/crm/{{.RecordID}}"}
  newsletter:
    type: webhook_record
    request_template: {uri: "RECEIVER/newsletter"}
  analytics:
    type: webhook_batch
    request_template: {uri: "RECEIVER/analytics"}
    max_size_per_batch: 100
  billing:
    type: webhook_batch
    request_template: {uri: "RECEIVER/billing"}
  contacts:
    type: webhook_batch
    request_template: {uri: "RECEIVER/contacts"}
    record_schema: ` + ContactSchema + `

products:
  crm:
    schedule: "@hourly"
    objects:
      contacts: {destination: contacts}

streams:
  customers-to-crm: {dataset: customers, destination: crm}
  customers-to-newsletter:
    dataset: customers
    destination: newsletter
    mappings: {company: name, email: email}
  orders-to-analytics: {dataset: orders, destination: analytics}
  orders-to-billing: {dataset: orders, destination: billing}

alerts:
  oncall: {url: "RECEIVER/oncall"}
  pager: {url: "RECEIVER/pager", events: [stream.circuit_broken], retry_schedule: [1s]}
`

// keptOrders bounds the sample, however long it runs.
const keptOrders = 2000

// Live is sample data that keeps changing, with a config for a server and the
// receivers that it names. Two streams are healthy, one meets rejections and
// one breaks. The broken stream and the dead letter both go through when they
// are tried again.
type Live struct {
	*site
	customers, orders *sheet
	lastOrder         int
}

// NewLive writes a config whose server listens on an address.
func NewLive(ctx context.Context, listen string) (*Live, error) {
	site, err := newSite(ctx, fmt.Sprintf(liveConfig, listen), liveReceivers())
	if err != nil {
		return nil, err
	}
	l := &Live{site: site, customers: customers(120), orders: &sheet{name: "orders.csv", columns: []string{"id", "customer_id", "total", "status", "placed_at"}}}
	for row := 6; row < len(l.customers.rows); row += 40 {
		l.spoilEmail(row)
	}
	l.addOrders(600)
	if err := errors.Join(l.save(), os.WriteFile(filepath.Join(l.dir, "logo.svg"), []byte(Logo), 0o600)); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Churn changes the data every second until the context ends. It replaces a
// dataset's file only while that is idle, since an extract refuses a file that
// changes under it.
func (l *Live) Churn(ctx context.Context, idle func(dataset string) bool) error {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		l.addOrders(2 + rand.N(12))
		for range rand.N(10) {
			order := l.orders.rows[rand.N(len(l.orders.rows))]
			order[statusCell] = statuses[min(slices.Index(statuses, order[statusCell])+1, len(statuses)-1)]
		}
		row := rand.N(len(l.customers.rows))
		l.customers.rows[row][planCell], l.customers.rows[row][emailCell] = plans[rand.N(len(plans))], email(row)
		if rand.N(5) == 0 {
			l.spoilEmail(row)
		}
		for dataset, file := range map[string]*sheet{"customers": l.customers, "orders": l.orders} {
			if !idle(dataset) {
				continue
			}
			if err := file.save(l.dir); err != nil {
				return err
			}
		}
	}
}

func (l *Live) spoilEmail(row int) {
	l.customers.rows[row][emailCell] = strings.Replace(email(row), "@", " at ", 1)
}

func (l *Live) addOrders(n int) {
	for range n {
		l.lastOrder++
		l.orders.rows = append(l.orders.rows, []string{
			strconv.Itoa(l.lastOrder), strconv.Itoa(1 + rand.N(len(l.customers.rows))),
			fmt.Sprintf("%d.%02d", 5+rand.N(400), rand.N(100)), statuses[0], time.Now().UTC().Format(time.RFC3339),
		})
	}
	l.orders.rows = l.orders.rows[max(0, len(l.orders.rows)-keptOrders):]
}

func (l *Live) save() error { return errors.Join(l.customers.save(l.dir), l.orders.save(l.dir)) }

func liveReceivers() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	mux.HandleFunc("/newsletter", func(w http.ResponseWriter, r *http.Request) {
		var record struct{ Email string }
		if json.NewDecoder(r.Body).Decode(&record) != nil || !strings.Contains(record.Email, "@") {
			http.Error(w, `{"error": "email is not a valid address"}`, http.StatusUnprocessableEntity)
		}
	})
	mux.HandleFunc("GET "+samplePath, serveSample)
	mux.Handle("/billing", failFirst(1, http.StatusInternalServerError, `{"error": "the invoices database is read-only during maintenance"}`))
	mux.Handle("/pager", failFirst(2, http.StatusBadGateway, "no upstream is available"))
	return mux
}

func failFirst(requests, status int, body string) http.HandlerFunc {
	var mu sync.Mutex
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		mu.Lock()
		defer mu.Unlock()
		if requests > 0 {
			requests--
			http.Error(w, body, status)
		}
	}
}
