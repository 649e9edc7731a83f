package telemetry

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/timerd/timerd/internal/histogram"
)

// The classic buckets end at the powers of two from 31 µs to 68 minutes. Native
// buckets end there too, so both views are exact.
const firstDoubling, lastDoubling = -15, 12

var processStart = time.Now()

// histogram sends h as one metric that is both native and classic.
func (out output) histogram(desc *prometheus.Desc, h *histogram.Histogram) {
	var count uint64
	var classic []*dto.Bucket
	native := map[int]int64{}
	for i, n := range h.Counts {
		index := i + histogram.MinIndex
		if count += n; n > 0 {
			native[index] = int64(n)
		}
		if doubling := index >> histogram.Schema; index == doubling<<histogram.Schema && doubling >= firstDoubling && doubling <= lastDoubling {
			classic = append(classic, &dto.Bucket{UpperBound: new(histogram.UpperBound(i)), CumulativeCount: new(count)})
		}
	}
	metric := prometheus.MustNewConstNativeHistogram(desc, count, h.Sum, native, nil, 0,
		histogram.Schema, prometheus.DefNativeHistogramZeroThreshold, processStart)
	out <- withClassic{metric, classic}
}

type withClassic struct {
	prometheus.Metric
	buckets []*dto.Bucket
}

func (m withClassic) Write(out *dto.Metric) error {
	if err := m.Metric.Write(out); err != nil {
		return err
	}
	out.Histogram.Bucket = m.buckets
	return nil
}
