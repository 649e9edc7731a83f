package cli

import (
	"time"

	"github.com/timerd/timerd/client"
)

// Filter is the flags that select timers.
type Filter struct {
	Prefix    string `placeholder:"TEXT" help:"Only timers whose id starts with this."`
	State     string `placeholder:"STATE" predictor:"state" help:"Only timers in this state: pending, ready, in_flight or dead."`
	DueBefore string `placeholder:"TIME" help:"Only timers due before this time, or within this duration from now."`
}

func (f *Filter) parse() (client.Filter, error) {
	state, err := parseEnum("--state", f.State, states)
	filter := client.Filter{IDPrefix: f.Prefix, State: state}
	if err == nil && f.DueBefore != "" {
		var within Duration
		if within.UnmarshalText([]byte(f.DueBefore)) == nil {
			filter.DueBefore = time.Now().Add(time.Duration(within))
		} else {
			filter.DueBefore, err = parseTime(f.DueBefore, time.Local)
		}
	}
	if err != nil {
		return filter, Usage(err)
	}
	return filter, nil
}
