package httpapi

import (
	"time"

	"github.com/timerd/timerd/internal/core/calendar"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

// when is a new deadline for a timer that exists.
type when struct {
	In       *timetext.Duration `json:"in" help:"This long from now."`
	At       string             `json:"at" help:"In place of in: a time, which needs an offset or time_zone."`
	TimeZone string             `json:"time_zone" help:"The IANA zone in which to read at."`
}

func (w *when) proto() (delayMs *int64, atMs int64, refused *refusal.Error) {
	if w.In != nil && w.At != "" {
		return nil, 0, refusal.Invalid("give in or at, not both")
	}
	if w.In != nil {
		delayMs = new(spelling.Millis(*w.In))
	}
	atMs, refused = readTime("at", w.At, w.TimeZone)
	return delayMs, atMs, refused
}

// readTime returns Unix milliseconds, rounded up, or zero for no text.
func readTime(field, text, zone string) (int64, *refusal.Error) {
	if text == "" {
		return 0, nil
	}
	var times timetext.Reader
	if zone != "" {
		var err error
		if times.Zone, err = calendar.LoadZone(zone); err != nil {
			return 0, refusal.Invalid("%v", err)
		}
	}
	at, err := times.Parse(text)
	if err != nil {
		return 0, refusal.Invalid("%s: %v", field, err)
	}
	return spelling.InRange(at, 0).Add(time.Millisecond - 1).UnixMilli(), nil
}
