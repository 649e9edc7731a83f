package spelling

import (
	"time"

	"github.com/timerd/timerd/internal/timetext"
)

// Stamp spells Unix milliseconds. Zero, which the API uses for no time, is empty.
func Stamp(unixMs int64) string {
	if unixMs == 0 {
		return ""
	}
	return timetext.Stamp(time.UnixMilli(unixMs))
}

// Stamps is [Stamp] for each of several.
func Stamps(unixMs []int64) (stamps []string) {
	for _, ms := range unixMs {
		stamps = append(stamps, Stamp(ms))
	}
	return stamps
}

// DurationOf spells milliseconds.
func DurationOf(ms int64) timetext.Duration {
	return timetext.Duration(time.Duration(ms) * time.Millisecond)
}

// Millis rounds d away from zero: up so that nothing is early, and down so that a negative
// period is refused rather than read as none.
func Millis(d timetext.Duration) int64 {
	const ms = timetext.Duration(time.Millisecond)
	return int64(d/ms + max(-1, min(d%ms, 1)))
}

// anchorLayout has no offset, since an anchor is a reading of a clock and not an instant.
const anchorLayout = "2006-01-02T15:04:05.999"

// earliest is the first time that the API takes. It refuses less as a mistake of seconds for milliseconds.
var earliest = time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)

// InRange moves a time from before 2001 to one that a server takes, and that is just as overdue.
// It moves it by whole periods, if one is given, so that a repeating timer keeps its phase.
func InRange(at time.Time, period time.Duration) time.Time {
	switch step := period.Milliseconds(); {
	case !at.Before(earliest):
		return at
	case step > 0:
		steps := (earliest.UnixMilli() - at.UnixMilli() + step - 1) / step
		return time.UnixMilli(at.UnixMilli() + steps*step).UTC()
	}
	return earliest
}
