// Package telemetry is the daemon's Prometheus metrics. They cover one node, and
// nearly all are read at scrape time from counters that the node keeps anyway.
package telemetry

import (
	"net/http"
	"runtime"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/timerd/timerd/internal/version"
)

// maxScrapes bounds the work that scrapers, who need no token, can ask for at once.
const maxScrapes = 8

// Metrics are those of one server. Its parts are added as they start, each once.
type Metrics struct {
	registry *prometheus.Registry
	commits  commits
	calls    calls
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

// Handler answers a scrape.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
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
