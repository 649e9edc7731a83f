package grpcapi

import (
	"bytes"
	"slices"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/gateway"
)

// lenientTag is a field that protowire rejects, and that vtprotobuf cuts down to number 20 and skips.
var lenientTag = append(protowire.AppendVarint(nil, (1<<32+20)<<3), 0)

func addBatchSeeds(f *testing.F) {
	r := &pb.Receipt{Id: "a", Generation: 1, Delivery: 2}
	for _, req := range []*pb.BatchRequest{
		{Schedules: []*pb.ScheduleRequest{{Queue: "q", Id: "a", DelayMs: new(int64(0)), Payload: []byte("p"), Options: &pb.Options{Cron: "@daily"}}}},
		{Schedules: []*pb.ScheduleRequest{{}}, Reschedules: []*pb.RescheduleRequest{{DelayMs: new(int64(1))}}, Stops: []*pb.StopRequest{{Force: true}}},
		{Acks: []*pb.AckRequest{{Queue: "q", Receipts: []*pb.Receipt{r, r}}, {}}, Extends: []*pb.ExtendRequest{{Receipts: []*pb.Receipt{r, {}, r}}}},
		{Releases: []*pb.ReleaseRequest{{Receipts: []*pb.Receipt{r, r}, Draining: true}, {}}, Extends: []*pb.ExtendRequest{{Consumer: "c"}}},
		{Nacks: []*pb.NackRequest{{Receipt: r}}, Snoozes: []*pb.SnoozeRequest{{Payload: []byte{}}, {}}, Restores: []*pb.Timer{{Id: "a"}}},
		{Reschedules: []*pb.RescheduleRequest{{}}, Acks: []*pb.AckRequest{{Receipts: []*pb.Receipt{{}}}}, Nacks: []*pb.NackRequest{{}}, Snoozes: []*pb.SnoozeRequest{{}}},
	} {
		b, err := proto.Marshal(req)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(b)
		f.Add(b[:len(b)-1])
		f.Add(slices.Concat(lenientTag, b))
		f.Add(protowire.AppendString(protowire.AppendTag(b, 14, protowire.BytesType), "a later version's field"))
	}
}

func FuzzCountingAgreesWithDecoding(f *testing.F) {
	addBatchSeeds(f)
	f.Fuzz(func(t *testing.T, b []byte) {
		counted, err := batch.Count(b)
		if err != nil {
			if proto.Unmarshal(b, new(pb.BatchRequest)) == nil && new(pb.BatchRequest).UnmarshalVT(b) == nil {
				t.Fatalf("a good batch was refused: %v", err)
			}
			return
		}
		var decoded pb.BatchRequest
		// Even a decoding that fails has allocated its items.
		if err := decoded.UnmarshalVT(b); batch.Size(&decoded) > counted+1 || err == nil && batch.Size(&decoded) != counted {
			t.Fatalf("%d items were counted as %d", batch.Size(&decoded), counted)
		}
	})
}

// Requests are pooled, so each must decode as if it were the first.
func FuzzDecodingInPlaceAgreesWithStockProtobuf(f *testing.F) {
	addBatchSeeds(f)
	stock := proto.UnmarshalOptions{DiscardUnknown: true}
	f.Fuzz(func(t *testing.T, b []byte) {
		r := request{message: mem.SliceBuffer(bytes.Clone(b))}
		defer r.release()
		var got, want pb.BatchRequest
		if r.decode() != nil || r.batch == nil || stock.Unmarshal(b, &want) != nil {
			return
		}
		again, err := proto.Marshal(r.batch)
		if err != nil || stock.Unmarshal(again, &got) != nil || !proto.Equal(&got, &want) {
			t.Fatalf("got {%v}, want {%v}: %v", &got, &want, err)
		}
	})
}

func TestAMalformedFieldHidesNoItemsFromTheCount(t *testing.T) {
	flood := func(field protowire.Number) []byte {
		return slices.Concat(lenientTag, bytes.Repeat(append(protowire.AppendTag(nil, field, protowire.BytesType), 0), 3*pb.DefaultMaxBatch))
	}
	const fieldReceipts = 2
	acks := protowire.AppendBytes(protowire.AppendTag(nil, batch.Acks.Number(), protowire.BytesType), flood(fieldReceipts))
	for name, message := range map[string][]byte{"schedules": flood(1), "a batch's receipts": acks} {
		if r := (request{message: mem.SliceBuffer(message)}); r.decode() == nil {
			t.Errorf("%s were decoded", name)
		}
	}
	if (&stream{kind: gateway.Many}).decode(flood(fieldReceipts), new(pb.AckRequest)) == nil {
		t.Error("a single Ack was decoded")
	}
}
