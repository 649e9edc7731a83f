package cli

import (
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

// Filter is the flags that select timers.
type Filter struct {
	Prefix    string `placeholder:"TEXT" help:"Only timers whose id starts with this."`
	State     string `placeholder:"STATE" predictor:"state" help:"Only timers in this state: pending, ready, in_flight, dead, or ended for the history."`
	DueBefore string `placeholder:"TIME" help:"Only timers due before this time, or within this duration from now."`
}

func (f *Filter) parse() (client.Filter, error) {
	state, err := spelling.ParseState("--state", f.State)
	filter := client.Filter{IDPrefix: f.Prefix, State: client.State(state)}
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

func filterProto(f client.Filter) *pb.Filter {
	return &pb.Filter{IdPrefix: f.IDPrefix, State: pb.State(f.State), DueBeforeMs: unixMilli(f.DueBefore)}
}

// unixMilli is zero for no time, as in the API.
func unixMilli(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}
