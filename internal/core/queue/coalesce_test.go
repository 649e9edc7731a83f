package queue

import (
	"testing"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func TestABacklogGoesOutInFullResponses(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		const timers = 4 * worthSending
		var watchers []*Watcher
		var turns []<-chan struct{}
		for range 100 {
			w, err := r.n.Watch(&pb.WatchRequest{Queue: r.queue, MaxInFlight: timers})
			r.require(err == nil, "%v", err)
			defer w.Part(Cancelled)
			watchers, turns = append(watchers, w), append(turns, w.Turn())
		}
		r.many(0, timers, time.Second, nil)
		r.stall(time.Second + 100*time.Millisecond)
		r.sleep(time.Duration(maxCoalesce))

		sent := 0
		for i, w := range watchers {
			if len(turns[i]) > 0 {
				d := w.Take(r.Context(), timers)
				r.require(len(d.Firings) == worthSending, "a response has %d firings", len(d.Firings))
				sent += len(d.Firings)
				d.Release()
			}
		}
		r.require(sent == timers, "%d of %d were sent", sent, timers)
	})
}
