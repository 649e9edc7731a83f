package service

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
)

// An echo is a target whose answers depend on each item alone. It calls every
// receipt stale, and fails a schedule or a restore that has no generation to echo.
type echo struct{ calls int }

func (e *echo) apply(_ context.Context, req *pb.BatchRequest) reply {
	e.calls++
	r := newReply()
	queue.Blank(r.BatchResponse, req)
	missing := refusal.Errorf(pb.ReasonNotFound, "nothing to echo")
	for i, item := range req.Schedules {
		if r.Schedules[i].DeadlineMs = item.AtMs; item.AtMs == 0 {
			r.Errors = append(r.Errors, missing.Item(queue.ListSchedules, i))
		}
	}
	for i, item := range req.Reschedules {
		r.Reschedules[i].Generation = item.IfGeneration
	}
	for i, item := range req.Stops {
		r.Stops[i].Outcome = pb.Outcome(item.IfGeneration)
	}
	for i, item := range req.Acks {
		r.Acks[i].Stale = slices.Clone(item.Receipts)
	}
	for i, item := range req.Nacks {
		r.Nacks[i].Stale = item.GiveUp
	}
	for i, item := range req.Snoozes {
		r.Snoozes[i].Stale = item.DelayMs == 0
	}
	for i, item := range req.Extends {
		r.Extends[i].Stale = slices.Clone(item.Receipts)
	}
	for i, item := range req.Restores {
		if r.Restores[i].Generation = item.Generation; item.Generation == 0 {
			r.Errors = append(r.Errors, missing.Item(queue.ListRestores, i))
		}
	}
	return r
}

// settledCopy also sorts stale receipts, which come in no set order.
func settledCopy(ctx context.Context, r reply) *pb.BatchResponse {
	defer r.release()
	r.settle(ctx)
	resp := proto.CloneOf(r.BatchResponse)
	byID := func(a, b *pb.Receipt) int { return strings.Compare(a.Id, b.Id) }
	for _, answer := range resp.Acks {
		slices.SortFunc(answer.Stale, byID)
	}
	for _, answer := range resp.Extends {
		slices.SortFunc(answer.Stale, byID)
	}
	return resp
}

func mixedBatch(random *rand.Rand) *pb.BatchRequest {
	req := new(pb.BatchRequest)
	for range random.IntN(40) {
		id, n := fmt.Sprint(random.IntN(10)), random.Uint64N(4)
		var receipts []*pb.Receipt
		for range n {
			receipts = append(receipts, &pb.Receipt{Id: fmt.Sprint(random.IntN(10))})
		}
		switch random.IntN(listCount) {
		case 0:
			req.Schedules = append(req.Schedules, &pb.ScheduleRequest{Id: id, AtMs: int64(n)})
		case 1:
			req.Reschedules = append(req.Reschedules, &pb.RescheduleRequest{Id: id, IfGeneration: n})
		case 2:
			req.Stops = append(req.Stops, &pb.StopRequest{Id: id, IfGeneration: n})
		case 3:
			req.Acks = append(req.Acks, &pb.AckRequest{Receipts: receipts})
		case 4:
			req.Nacks = append(req.Nacks, &pb.NackRequest{Receipt: &pb.Receipt{Id: id}, GiveUp: n < 2})
		case 5:
			req.Snoozes = append(req.Snoozes, &pb.SnoozeRequest{Receipt: &pb.Receipt{Id: id}, DelayMs: int64(n % 2)})
		case 6:
			req.Extends = append(req.Extends, &pb.ExtendRequest{Receipts: receipts})
		default:
			req.Restores = append(req.Restores, &pb.Timer{Id: id, Generation: n})
		}
	}
	return req
}

func TestASplitBatchIsAnsweredAsAWholeOneIs(t *testing.T) {
	for seed := range uint64(300) {
		req, targets := mixedBatch(rand.New(rand.NewPCG(seed, 0))), make([]echo, 1+seed%4)
		got := settledCopy(t.Context(), split(t.Context(), req, func(_, name, id string) target {
			return &targets[queue.PartitionOf(name, id, len(targets))]
		}))
		if want := settledCopy(t.Context(), new(echo).apply(t.Context(), req)); !proto.Equal(got, want) {
			t.Fatalf("seed %d:\ngot  %v\nwant %v", seed, got, want)
		}
		if slices.ContainsFunc(targets, func(e echo) bool { return e.calls > 1 }) {
			t.Fatalf("seed %d: the calls to each target number %v", seed, targets)
		}
	}
}

func TestAnAckIsAbortedOnlyIfNoPartOfItWasApplied(t *testing.T) {
	targets := map[string]target{
		"up": new(echo), "moving": refuser{refusal.NotServing}, "down": refuser{errUnreachable}, "unsure": refuser{refusal.OutcomeUnknown},
	}
	for ids, want := range map[string]codes.Code{
		"moving":        codes.Aborted,
		"moving down":   codes.Aborted,
		"up moving":     codes.Unavailable,
		"moving up":     codes.Unavailable,
		"moving unsure": codes.Unavailable,
		"unsure moving": codes.Unavailable,
	} {
		spread, sound := new(pb.AckRequest), &pb.AckRequest{Receipts: []*pb.Receipt{{Id: "up"}}}
		for id := range strings.FieldsSeq(ids) {
			spread.Receipts = append(spread.Receipts, &pb.Receipt{Id: id})
		}
		req := &pb.BatchRequest{Acks: []*pb.AckRequest{sound, spread, sound}}
		resp := settledCopy(t.Context(), split(t.Context(), req, func(_, _, id string) target { return targets[id] }))
		if len(resp.Errors) != 1 || resp.Errors[0].Index != 1 || resp.Errors[0].Code != int32(want) ||
			len(resp.Acks[0].Stale) != 1 || len(resp.Acks[1].Stale) != 0 || len(resp.Acks[2].Stale) != 1 {
			t.Errorf("receipts for %q gave {%v}, want %v for that item alone", ids, resp, want)
		}
	}
}
