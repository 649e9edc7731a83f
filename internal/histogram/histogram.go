// Package histogram counts durations in the buckets of a Prometheus native
// histogram, cheaply enough to count every firing.
package histogram

import (
	"math"
	"time"
)

const (
	// Schema is the native schema: 1<<Schema buckets to each doubling.
	Schema = 2
	// MinIndex is the native index of the first bucket, which ends near 1 µs.
	MinIndex = -20 << Schema
	// Buckets is their number. The last ends beyond the longest Duration.
	Buckets = 34<<Schema - MinIndex + 1
)

// steps are the bounds inside one doubling, as math.Frexp scales it.
var steps = [1 << Schema]float64{0.5, math.Exp2(-0.75), math.Exp2(-0.5), math.Exp2(-0.25)}

// A Histogram is empty as a zero value. It is not safe for concurrent use.
type Histogram struct {
	Counts [Buckets]uint64 // Counts[i] lie above UpperBound(i-1), up to UpperBound(i)
	Sum    float64         // seconds
}

// UpperBound is the end of bucket i, in seconds.
func UpperBound(i int) float64 { return math.Exp2(float64(i+MinIndex) / (1 << Schema)) }

// Observe counts d.
func (h *Histogram) Observe(d time.Duration) {
	seconds := float64(max(d, 1)) / 1e9
	fraction, exponent := math.Frexp(seconds)
	index := (exponent - 1) << Schema
	for _, step := range steps {
		if fraction > step {
			index++
		}
	}
	h.Counts[max(index-MinIndex, 0)]++
	h.Sum += seconds
}

// Add counts all that other has.
func (h *Histogram) Add(other *Histogram) {
	for i, count := range &other.Counts {
		h.Counts[i] += count
	}
	h.Sum += other.Sum
}
