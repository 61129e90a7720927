// Package metrics exposes the pipeline to Prometheus. Counters are this
// process's own; gauges are read from the state at each scrape.
package metrics

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/pipeline"
)

// Metrics counts what an engine reports.
type Metrics struct {
	extracts, loads, rows, records *prometheus.CounterVec
	requests                       *prometheus.HistogramVec
}

// New returns metrics with nothing counted.
func New() *Metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &Metrics{
		extracts: counter("waybill_extracts_total", "Extracts that have ended.", "dataset", "status"),
		loads:    counter("waybill_loads_total", "Loads that have ended.", "stream", "status"),
		rows:     counter("waybill_extracted_records_total", "Records of extracts that have ended, by what became of them.", "dataset", "outcome"),
		records:  counter("waybill_records_total", "Records of loads that have ended, by what became of them.", "stream", "outcome"),
		requests: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "waybill_request_duration_seconds", Help: "Time to send one record or batch, with its retries.",
			Buckets: []float64{.005, .025, .1, .25, 1, 2.5, 10, 30, 90},
		}, []string{"destination", "outcome"}),
	}
}

// Request counts one request to a destination.
func (m *Metrics) Request(destination string, outcome destinations.Outcome, took time.Duration) {
	m.requests.WithLabelValues(destination, outcome.String()).Observe(took.Seconds())
}

// RunEnded counts a run and its records.
func (m *Metrics) RunEnded(r *run.Run) {
	runs, records, counts := m.loads, m.records, map[string]int64{"errored": r.Errored}
	if r.Kind == run.Extract {
		runs, records = m.extracts, m.rows
		counts["inserted"], counts["updated"], counts["unchanged"], counts["deleted"] = r.Inserted, r.Updated, r.Unchanged, r.Deleted
	} else {
		counts["loaded"] = r.Loaded
	}
	runs.WithLabelValues(r.Subject(), string(r.Status)).Inc()
	for outcome, n := range counts {
		records.WithLabelValues(r.Subject(), outcome).Add(float64(n))
	}
}

// Handler serves the metrics, with the gauges of an engine's state.
func (m *Metrics) Handler(engine *pipeline.Engine, store control.Store) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.extracts, m.loads, m.rows, m.records, m.requests, gauges{engine, store},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

type gauges struct {
	engine *pipeline.Engine
	store  control.Store
}

var (
	stateUp        = prometheus.NewDesc("waybill_state_up", "1 if the state could be read for this scrape.", nil, nil)
	datasetRecords = prometheus.NewDesc("waybill_dataset_records", "Stored records that are not deleted.", []string{"dataset"}, nil)
	datasetSuccess = prometheus.NewDesc("waybill_dataset_last_success_timestamp_seconds", "When an extract last committed; 0 if none has.", []string{"dataset"}, nil)
	streamOwed     = prometheus.NewDesc("waybill_stream_owed_records", "Records that the next load takes up.", []string{"stream"}, nil)
	streamAwaiting = prometheus.NewDesc("waybill_stream_awaiting_ack_records", "Records that await acknowledgement.", []string{"stream"}, nil)
	streamBroken   = prometheus.NewDesc("waybill_stream_circuit_broken", "1 while the destination breaker is set.", []string{"stream"}, nil)
	streamPaused   = prometheus.NewDesc("waybill_stream_paused", "1 while the stream is paused.", []string{"stream"}, nil)
	streamSuccess  = prometheus.NewDesc("waybill_stream_last_success_timestamp_seconds", "When a load last finished; 0 if none has.", []string{"stream"}, nil)
	alertPending   = prometheus.NewDesc("waybill_alert_pending_deliveries", "Deliveries that are yet to be accepted.", []string{"alert"}, nil)
	alertDead      = prometheus.NewDesc("waybill_alert_dead_letters", "Deliveries that are dead until replayed.", []string{"alert"}, nil)
)

func (gauges) Describe(chan<- *prometheus.Desc) {}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	config := g.engine.Config()
	datasets, datasetsErr := g.engine.Datasets(ctx, slices.Collect(maps.Keys(config.Datasets))...)
	for _, d := range datasets {
		gauge(datasetRecords, d.Records, d.ID)
		gauge(datasetSuccess, seconds(d.LastSuccessAt), d.ID)
	}
	streams, streamsErr := g.engine.Streams(ctx, slices.Collect(maps.Keys(config.Streams))...)
	for _, s := range streams {
		gauge(streamOwed, s.Owed, s.ID)
		gauge(streamAwaiting, s.AwaitingAck, s.ID)
		gauge(streamBroken, flag(s.IsCircuitBroken), s.ID)
		gauge(streamPaused, flag(s.IsPaused), s.ID)
		gauge(streamSuccess, seconds(s.LastSuccessAt), s.ID)
	}
	var undelivered []control.DeliveryCount
	alertsErr := g.store.View(ctx, func(tx *control.Tx) error { undelivered = tx.Undelivered(); return nil })
	for status, desc := range map[control.DeliveryStatus]*prometheus.Desc{control.Pending: alertPending, control.Dead: alertDead} {
		counts := map[string]int64{}
		for name := range config.Alerts {
			counts[name] = 0
		}
		for _, count := range undelivered {
			if count.Status == status {
				counts[count.AlertID] = count.Count
			}
		}
		for name, n := range counts {
			if alertsErr == nil {
				gauge(desc, n, name)
			}
		}
	}
	gauge(stateUp, flag(datasetsErr == nil && streamsErr == nil && alertsErr == nil))
}

func seconds(t *time.Time) int64 {
	if t == nil {
		return 0
	}
	return t.Unix()
}

func flag(set bool) int64 {
	if set {
		return 1
	}
	return 0
}
