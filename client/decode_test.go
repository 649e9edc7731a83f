package client

import (
	"testing"

	"go.uber.org/atomic"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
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
		req, two, one := new(request), &call{list: schedules, replies: make([]reply, 2)}, &call{list: stops, replies: make([]reply, 1)}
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
		got, err := decodeParcel(wire, new(atomic.Bool))
		var want pb.WatchResponse
		if err != nil || proto.Unmarshal(wire, &want) != nil {
			return
		}
		if len(got.deliveries) != len(want.Firings) {
			t.Fatalf("%d firings, want %d", len(got.deliveries), len(want.Firings))
		}
		for i, w := range want.Firings {
			if d := got.deliveries[i]; d.receipt != (receipt{w.Id, w.Generation, w.Delivery}) || string(d.payload) != string(w.Payload) {
				t.Errorf("firing %d is %+v, want %v", i, d, w)
			}
		}
	})
}

func TestListNumbersAreTheAPIs(t *testing.T) {
	for name, number := range map[string]protowire.Number{
		"schedules": schedules, "reschedules": reschedules, "stops": stops, "acks": acks,
		"nacks": nacks, "snoozes": snoozes, "extends": extends, "restores": restores,
	} {
		for _, m := range []proto.Message{&pb.BatchRequest{}, &pb.BatchResponse{}} {
			if got := m.ProtoReflect().Descriptor().Fields().ByNumber(number).Name(); string(got) != name {
				t.Errorf("field %d of %T is %s, want %s", number, m, got, name)
			}
		}
	}
}
