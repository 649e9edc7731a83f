package queue

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func TestAListingByDeadlineIsInOrderAcrossStripesAndNodes(t *testing.T) {
	withRig(t, Config{Partitions: 3}, func(r *rig) {
		random := rand.New(rand.NewPCG(1, 1))
		var want []place
		for i := range 2 * largeQueue {
			req := &pb.ScheduleRequest{Id: fmt.Sprint(i), DelayMs: new(random.Int64N(500)), Payload: []byte("p")}
			if i%2 == 0 {
				req.DelayMs, req.AtMs = nil, r.wall().UnixMilli()+*req.DelayMs
			}
			if got := r.schedule(req); strings.HasPrefix(req.Id, "1") {
				want = append(want, place{got.DeadlineMs, req.Id})
			}
		}
		slices.SortFunc(want, comparePlaces)

		var got []place
		for req := (&pb.ListRequest{Queue: r.queue, PageSize: 97, OmitPayloads: true, Filter: &pb.Filter{IdPrefix: "1"}}); ; {
			var pages []*pb.ListResponse
			for _, partitions := range [][]int{{0, 2}, {1}} {
				page, _, err := r.n.ListByDeadline(r.Context(), req, partitions)
				r.require(err == nil, "%v", err)
				pages = append(pages, page)
			}
			page := MergeByDeadline(req, pages)
			for _, timer := range page.Timers {
				r.require(timer.Payload == nil && len(page.Timers) <= 97, "a page of %d has %v", len(page.Timers), timer)
				got = append(got, placeOf(timer))
			}
			if req.PageToken = page.NextPageToken; req.PageToken == "" {
				break
			}
		}
		r.require(slices.Equal(got, want), "%d were listed, of %d, or out of order", len(got), len(want))
	})
}
