package client

import (
	"math"
	"time"
)

// millis rounds d away from zero: up so that nothing is early,
// and down so that a negative period is refused rather than read as none.
func millis(d time.Duration) int64 {
	ms := d.Milliseconds()
	switch rest := d % time.Millisecond; {
	case rest > 0:
		ms++
	case rest < 0:
		ms--
	}
	return ms
}

// unixMilli rounds t up. Only the zero time gives 0, which the API reads as "not set".
func unixMilli(t time.Time) int64 {
	const most = math.MaxInt64/1000 - 1
	switch sec := t.Unix(); {
	case t.IsZero():
		return 0
	case sec > most: // UnixMilli would wrap, perhaps into the past
		return math.MaxInt64
	case sec < -most:
		return math.MinInt64
	}
	if ms := t.Add(time.Millisecond - 1).UnixMilli(); ms != 0 {
		return ms
	}
	return 1
}

func allFromUnixMilli(unixMs []int64) (times []time.Time) {
	for _, ms := range unixMs {
		times = append(times, time.UnixMilli(ms))
	}
	return times
}

func fromMillis(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }

func fromUnixMilli(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}
