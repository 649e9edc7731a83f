package telemetry

import (
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/timerd/timerd/internal/histogram"
)

// buckets lists the native buckets that are not empty, as index and count.
func buckets(h *dto.Histogram) (filled [][2]int64) {
	var index, count int64
	deltas := h.PositiveDelta
	for _, span := range h.PositiveSpan {
		index += int64(span.GetOffset())
		for range span.GetLength() {
			if count, deltas = count+deltas[0], deltas[1:]; count > 0 {
				filled = append(filled, [2]int64{index, count})
			}
			index++
		}
	}
	return filled
}

func TestHistogramAgreesWithTheClientLibrarys(t *testing.T) {
	reference := prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "reference", NativeHistogramBucketFactor: 1.2, Buckets: prometheus.ExponentialBuckets(1.0/(1<<15), 2, 28),
	})
	var ours histogram.Histogram
	durations := []time.Duration{time.Second, time.Second + 1, 125 * time.Millisecond}
	for d := time.Microsecond; d < 100*time.Hour; d += d / 7 {
		durations = append(durations, d)
	}
	for _, d := range durations {
		ours.Observe(d)
		reference.Observe(d.Seconds())
	}
	sent := make(chan prometheus.Metric, 1)
	output(sent).histogram(lateness, &ours)
	var a, b dto.Metric
	if (<-sent).Write(&a) != nil || reference.Write(&b) != nil {
		t.Fatal("cannot write the metrics")
	}
	got, want := a.Histogram, b.Histogram
	if got.GetSchema() != want.GetSchema() || got.GetSampleCount() != want.GetSampleCount() || !slices.Equal(buckets(got), buckets(want)) {
		t.Errorf("native buckets are %v, want %v", buckets(got), buckets(want))
	}
	if !slices.EqualFunc(got.Bucket, want.Bucket, func(a, b *dto.Bucket) bool {
		return a.GetUpperBound() == b.GetUpperBound() && a.GetCumulativeCount() == b.GetCumulativeCount()
	}) {
		t.Errorf("classic buckets are %v, want %v", got.Bucket, want.Bucket)
	}
}
