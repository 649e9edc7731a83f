package telemetry

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/timerd/timerd/internal/refusal"
)

// AddHTTP adds the HTTP API's requests, and returns the function that counts one.
func (m *Metrics) AddHTTP() func(operation string, status int, refused *refusal.Error) {
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "timerd_http_requests_total", Help: "Requests to the HTTP API, by operation and status.",
	}, []string{"operation", "status"})
	m.registry.MustRegister(requests)
	return func(operation string, status int, refused *refusal.Error) {
		requests.WithLabelValues(operation, strconv.Itoa(status)).Inc()
		if refused != nil {
			m.calls.refuse(refused.Reason)
		}
	}
}
