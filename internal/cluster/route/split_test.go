package route

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
)

// An echo is a target whose answers depend on each item alone. It calls every
// receipt stale, and fails a schedule or a restore that has no generation to echo.
type echo struct{ calls int }

func (e *echo) Apply(_ context.Context, _ Lane, req *pb.BatchRequest) Reply {
	e.calls++
	r := Later(req, nil)
	missing := refusal.Errorf(pb.ReasonNotFound, "nothing to echo")
	for i, item := range req.Schedules {
		if r.Schedules[i].DeadlineMs = item.AtMs; item.AtMs == 0 {
			r.Errors = append(r.Errors, missing.Item(batch.Schedules.Name(), i))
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
		if r.Extends[i].Stale = slices.Clone(item.Receipts); item.Draining && item.Consumer == "me" {
			r.Extends[i].Revoked = slices.Clone(item.Receipts)
		}
	}
	for i, item := range req.Releases {
		if item.Draining {
			r.Releases[i].Stale = slices.Clone(item.Receipts)
		}
	}
	for i, item := range req.Restores {
		if r.Restores[i].Generation = item.Generation; item.Generation == 0 {
			r.Errors = append(r.Errors, missing.Item(batch.Restores.Name(), i))
		}
	}
	return r
}

// settledCopy also sorts stale receipts, which come in no set order.
func settledCopy(ctx context.Context, r Reply) *pb.BatchResponse {
	defer r.Release()
	r.Wait(ctx)
	resp := proto.CloneOf(r.BatchResponse)
	byID := func(a, b *pb.Receipt) int { return strings.Compare(a.Id, b.Id) }
	for _, answer := range resp.Acks {
		slices.SortFunc(answer.Stale, byID)
	}
	for _, answer := range resp.Extends {
		slices.SortFunc(answer.Stale, byID)
		slices.SortFunc(answer.Revoked, byID)
	}
	for _, answer := range resp.Releases {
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
		switch random.IntN(len(batch.Lists)) {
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
			req.Extends = append(req.Extends, &pb.ExtendRequest{Receipts: receipts, Draining: n > 1, Consumer: "me"})
		case 7:
			req.Releases = append(req.Releases, &pb.ReleaseRequest{Receipts: receipts, Draining: n > 1})
		default:
			req.Restores = append(req.Restores, &pb.Timer{Id: id, Generation: n})
		}
	}
	return req
}

func TestASplitBatchIsAnsweredAsAWholeOneIs(t *testing.T) {
	for seed := range uint64(300) {
		req, targets := mixedBatch(rand.New(rand.NewPCG(seed, 0))), make([]echo, 1+seed%4)
		got := settledCopy(t.Context(), Split(t.Context(), NoLane, req, func(_ batch.List, name, id string) Target {
			return &targets[queue.PartitionOf(name, id, len(targets))]
		}))
		if want := settledCopy(t.Context(), new(echo).Apply(t.Context(), NoLane, req)); !proto.Equal(got, want) {
			t.Fatalf("seed %d:\ngot  %v\nwant %v", seed, got, want)
		}
		if slices.ContainsFunc(targets, func(e echo) bool { return e.calls > 1 }) {
			t.Fatalf("seed %d: the calls to each target number %v", seed, targets)
		}
	}
}

func TestAnAckIsAbortedOnlyIfNoPartOfItWasApplied(t *testing.T) {
	targets := map[string]Target{
		"up": new(echo), "moving": Refuser{refusal.NotServing}, "down": Refuser{refusal.Errorf(pb.ReasonNotServing, "unreachable")}, "unsure": Refuser{refusal.OutcomeUnknown},
	}
	for ids, want := range map[string]string{
		"moving":        pb.ReasonNotServing,
		"moving down":   pb.ReasonNotServing,
		"up moving":     pb.ReasonOutcomeUnknown,
		"moving up":     pb.ReasonOutcomeUnknown,
		"moving unsure": pb.ReasonOutcomeUnknown,
		"unsure moving": pb.ReasonOutcomeUnknown,
	} {
		spread, sound := new(pb.AckRequest), &pb.AckRequest{Receipts: []*pb.Receipt{{Id: "up"}}}
		for id := range strings.FieldsSeq(ids) {
			spread.Receipts = append(spread.Receipts, &pb.Receipt{Id: id})
		}
		req := &pb.BatchRequest{Acks: []*pb.AckRequest{sound, spread, sound}}
		resp := settledCopy(t.Context(), Split(t.Context(), NoLane, req, func(_ batch.List, _, id string) Target { return targets[id] }))
		if len(resp.Errors) != 1 || resp.Errors[0].Index != 1 || resp.Errors[0].Reason != want ||
			len(resp.Acks[0].Stale) != 1 || len(resp.Acks[1].Stale) != 0 || len(resp.Acks[2].Stale) != 1 {
			t.Errorf("receipts for %q gave {%v}, want %v for that item alone", ids, resp, want)
		}
	}
}
