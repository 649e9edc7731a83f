package client

import (
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
)

func mustMarshal(f *testing.F, m proto.Message) []byte {
	wire, err := proto.Marshal(m)
	if err != nil {
		f.Fatal(err)
	}
	return wire
}

// Whatever both decoders accept, they must read alike.
func FuzzBatchResponse(f *testing.F) {
	f.Add(mustMarshal(f, &pb.BatchResponse{
		Schedules: []*pb.ScheduleResponse{{Generation: 7, DeadlineMs: 9}, {}},
		Stops:     []*pb.StopResponse{{Outcome: pb.Outcome_OUTCOME_TOO_LATE}},
		Errors:    []*pb.Error{{List: "schedules", Index: 1, Reason: pb.ReasonQueueFull}},
	}))
	f.Fuzz(func(t *testing.T, wire []byte) {
		req, two, one := new(request), &call{list: batch.Schedules, replies: make([]reply, 2)}, &call{list: batch.Stops, replies: make([]reply, 1)}
		req.add(two)
		req.add(one)
		var want pb.BatchResponse
		if req.decode(wire) != nil || proto.Unmarshal(wire, &want) != nil {
			return
		}
		for i, s := range want.Schedules {
			if got := two.replies[i]; got.generation != s.Generation || got.deadlineMs != s.DeadlineMs {
				t.Errorf("schedule %d is %+v, want %v", i, got, s)
			}
		}
		for _, e := range want.Errors {
			if map[string]*call{"schedules": two, "stops": one}[e.List].replies[e.Index].err == nil {
				t.Errorf("%v was dropped", e)
			}
		}
	})
}

func FuzzWatchResponse(f *testing.F) {
	f.Add(mustMarshal(f, &pb.WatchResponse{Firings: []*pb.Firing{{Id: "a", Generation: 1, Payload: []byte("x")}, {Id: "b", Delivery: 2}}}))
	f.Fuzz(func(t *testing.T, wire []byte) {
		got, err := decodeFirings(wire)
		var want pb.WatchResponse
		if err != nil || proto.Unmarshal(wire, &want) != nil {
			return
		}
		if len(got) != len(want.Firings) {
			t.Fatalf("%d firings, want %d", len(got), len(want.Firings))
		}
		for i, w := range want.Firings {
			if d := got[i]; d.receipt != (receipt{firingKey{w.Id, w.Generation}, w.Delivery}) || string(d.payload) != string(w.Payload) {
				t.Errorf("firing %d is %+v, want %v", i, d, w)
			}
		}
	})
}
