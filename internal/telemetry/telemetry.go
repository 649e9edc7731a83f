// Package telemetry is the daemon's Prometheus metrics. They cover one node, and
// nearly all are read at scrape time from counters that the node keeps anyway.
package telemetry

import (
	"context"
	"net/http"
	"runtime"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/semaphore"

	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/version"
)

// maxScrapes bounds the work that scrapers, who need no token, can ask for at once.
const maxScrapes = 8

// Metrics are those of one server. Its parts are added as they start, each once.
type Metrics struct {
	registry *prometheus.Registry
	commits  commits
	calls    calls
	webhooks Webhooks
	node     *queue.Node
	labels   sync.Map // the *queueLabels of each *access.Grant that scrapes
}

// New returns the metrics of the process, its commits and its calls.
func New() *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry(), calls: newCalls()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.add(m.commits.collect)
	m.add(m.calls.collect)
	m.add(func(out output) { out.gauge(buildInfo, 1, version.String(), runtime.Version()) })
	return m
}

var buildInfo = describe("timerd_build_info", "Always 1, labelled with the build.", "version", "goversion")

// Handler answers a scrape. It names only the queues that the scraper's grant may read, which for nil is none.
func (m *Metrics) Handler(grantOf func(*http.Request) *access.Grant) http.HandlerFunc {
	scrapes := semaphore.NewWeighted(maxScrapes)
	return func(w http.ResponseWriter, r *http.Request) {
		if !scrapes.TryAcquire(1) {
			http.Error(w, "too many scrapes are under way; try again", http.StatusServiceUnavailable)
			return
		}
		defer scrapes.Release(1)
		labels, ofQueues := m.labelsFor(grantOf(r)), prometheus.NewRegistry()
		ofQueues.MustRegister(collector(func(out output) {
			labels.collect(out, m.node)
			m.webhooks.collect(out, labels.mayName)
		}))
		promhttp.HandlerFor(prometheus.Gatherers{m.registry, ofQueues}, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	}
}

func (m *Metrics) labelsFor(grant *access.Grant) *queueLabels {
	labels := newQueueLabels(firstComeLabels, troubleLabels)
	labels.mayName = func(queue string) bool { return grant != nil && grant.Allows(access.Read, queue) }
	kept, found := m.labels.LoadOrStore(grant, labels)
	if !found && grant != nil {
		context.AfterFunc(grant.Life(), func() { m.labels.Delete(grant) })
	}
	return kept.(*queueLabels)
}

func (m *Metrics) add(collect func(output)) { m.registry.MustRegister(collector(collect)) }

// A collector describes nothing in advance, as its series depend on the queues.
type collector func(output)

func (collector) Describe(chan<- *prometheus.Desc)      {}
func (c collector) Collect(ch chan<- prometheus.Metric) { c(ch) }

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

// An output takes the samples of one scrape.
type output chan<- prometheus.Metric

func (out output) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (out output) flag(desc *prometheus.Desc, set bool, labels ...string) {
	var value float64
	if set {
		value = 1
	}
	out.gauge(desc, value, labels...)
}

func (out output) counter(desc *prometheus.Desc, value uint64, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
}
