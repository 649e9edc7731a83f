package histogram

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func bucketOf(d time.Duration) int {
	var h Histogram
	h.Observe(d)
	return slices.Index(h.Counts[:], 1)
}

func TestADurationLiesWithinItsBucketsBounds(t *testing.T) {
	durations := []time.Duration{math.MinInt64, -1, 0, 1, math.MaxInt64}
	for i := range Buckets {
		if bound := UpperBound(i); bound < 1e5 { // beyond, a float64 of seconds blurs nanoseconds
			d := time.Duration(bound * 1e9)
			durations = append(durations, d-1, d, d+1)
		}
	}
	random := rand.New(rand.NewPCG(1, 0))
	for range 10_000 {
		durations = append(durations, time.Duration(random.Int64()>>random.IntN(63)))
	}
	for _, d := range durations {
		if i, seconds := bucketOf(d), float64(d)/1e9; seconds > UpperBound(i) || i > 0 && seconds <= UpperBound(i-1) {
			t.Errorf("%v is in the bucket from %g to %g", d, UpperBound(i-1), UpperBound(i))
		}
	}
}

func TestIndexesAreThoseOfANativeHistogram(t *testing.T) {
	for d, want := range map[time.Duration]int{time.Second: 0, time.Second + 1: 1, 2 * time.Second: 4, 500 * time.Millisecond: -4, time.Millisecond: -39} {
		if got := bucketOf(d) + MinIndex; got != want {
			t.Errorf("%v has the index %d, want %d", d, got, want)
		}
	}
}

func TestTheSumIsInSecondsAndNeverFalls(t *testing.T) {
	var h Histogram
	for _, d := range []time.Duration{time.Second, time.Second, 500 * time.Millisecond, -time.Hour} {
		h.Observe(d)
	}
	if math.Abs(h.Sum-2.5) > 1e-6 || h.Counts[-MinIndex] != 2 {
		t.Errorf("the sum is %v, with %d of one second", h.Sum, h.Counts[-MinIndex])
	}
}
