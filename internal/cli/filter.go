package cli

import (
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

// Filter is the flags that select timers.
type Filter struct {
	Prefix    string `placeholder:"TEXT" help:"Only timers whose id starts with this."`
	State     string `placeholder:"STATE" predictor:"state" help:"Only timers in this state: pending, ready, in_flight or dead."`
	DueBefore string `placeholder:"TIME" help:"Only timers due before this time, or within this duration from now."`
}

func (f *Filter) parse() (client.Filter, error) {
	state, err := spelling.ParseState("--state", f.State)
	filter := client.Filter{IDPrefix: f.Prefix, State: state}
	if err == nil && f.DueBefore != "" {
		if within, notADuration := timetext.ParseDuration(f.DueBefore); notADuration == nil {
			filter.DueBefore = time.Now().Add(within)
		} else {
			filter.DueBefore, err = localTimes.Parse(f.DueBefore)
		}
		filter.DueBefore = spelling.InRange(filter.DueBefore, 0)
	}
	if err != nil {
		return filter, Usage(err)
	}
	return filter, nil
}
