package telemetry

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/atomic"
)

// A WebhookResult is how a webhook's request ended.
type WebhookResult int

// The results.
const (
	WebhookDelivered  WebhookResult = iota // with a 2xx
	WebhookRejected                        // with another status
	WebhookUnanswered                      // with none
)

var webhookFailing = describe("timerd_webhook_failing", "1 while the queue's webhook fails every request, and is only probed.", "queue")

// Webhooks are the metrics of the webhooks that a node runs.
type Webhooks struct {
	requests [WebhookUnanswered + 1]prometheus.Counter
	duration prometheus.Histogram
	running  sync.Map // the set of *Webhook
}

// AddWebhooks adds the metrics of webhooks.
func (m *Metrics) AddWebhooks() *Webhooks {
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "timerd_webhook_requests_total", Help: "Webhook requests: delivered (2xx), rejected (another status) or unanswered.",
	}, []string{"result"})
	w := &m.webhooks
	for result, name := range [...]string{"delivered", "rejected", "unanswered"} {
		w.requests[result] = requests.WithLabelValues(name)
	}
	w.duration = prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "timerd_webhook_duration_seconds", Help: "How long webhook requests took.", Buckets: []float64{.001, .005, .025, .1, .25, 1, 2.5, 10, 30},
	})
	m.registry.MustRegister(requests, w.duration)
	return w
}

// A Webhook is the metrics of one queue's webhook.
type Webhook struct {
	all     *Webhooks
	queue   string
	failing atomic.Bool
}

// Open adds a webhook, until it is closed.
func (w *Webhooks) Open(queue string) *Webhook {
	one := &Webhook{all: w, queue: queue}
	w.running.Store(one, nil)
	return one
}

// Close removes w.
func (w *Webhook) Close() { w.all.running.Delete(w) }

// Count counts a request, and notes whether it leaves the endpoint failing.
func (w *Webhook) Count(result WebhookResult, took time.Duration, failing bool) {
	w.all.requests[result].Inc()
	w.all.duration.Observe(took.Seconds())
	w.failing.Store(failing)
}

// collect has a series only for the webhooks that are failing. Those that it cannot name are counted under otherQueues.
func (w *Webhooks) collect(out output, mayName func(queue string) bool) {
	failing := map[string]bool{}
	for key := range w.running.Range {
		if one := key.(*Webhook); one.failing.Load() {
			failing[one.queue] = true
		}
	}
	named := 0
	for _, queue := range slices.Sorted(maps.Keys(failing)) {
		if named < troubleLabels && queue != otherQueues && mayName(queue) {
			out.gauge(webhookFailing, 1, queue)
			named++
		}
	}
	out.gauge(webhookFailing, float64(len(failing)-named), otherQueues)
}
