package queue

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// slowLog takes time over each record, however small, so that calls and a reclamation share commits.
type slowLog struct{ *recordList }

func (l slowLog) Append(ctx context.Context, seq uint64, record []byte) error {
	time.Sleep(time.Millisecond)
	return l.recordList.Append(ctx, seq, record)
}

func TestAReclamationKeepsUpWithAFlood(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.n.Drop(0)
		r.require(r.n.Load(r.Context(), 0, slowLog{&recordList{first: 1}}) == nil, "cannot load")
		synctest.Wait() // for the upkeep to start, as the test reclaims in its stead
		payload := make([]byte, 1<<10)
		r.many(0, 20_000, time.Hour, payload)
		p := r.n.loaded()[0]
		flooded, stop := 0, make(chan struct{}, 1)
		var flood sync.WaitGroup
		flood.Go(func() {
			req := new(pb.BatchRequest)
			for i := range 2000 {
				req.Schedules = append(req.Schedules, &pb.ScheduleRequest{
					Queue: r.queue, Id: strconv.Itoa(i), DelayMs: new(int64(3_600_000)), Payload: payload, IfExists: pb.IfExists_IF_EXISTS_REPLACE,
				})
			}
			for ; len(stop) == 0; flooded += 2000 {
				r.apply(req)
			}
		})
		err := r.n.reclaim(r.Context(), p)
		stop <- struct{}{}
		flood.Wait()
		r.require(err == nil && flooded < 3*20_000, "%d timers were written while 20,000 were copied: %v", flooded, err)
	})
}
