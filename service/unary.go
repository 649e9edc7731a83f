package service

import (
	"context"
	"slices"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/refusal"
)

// In a cluster, a single call outwaits the move of a partition, so that a stock client need not retry.
const (
	moveWait = 5 * time.Second
	movePoll = 20 * time.Millisecond
)

// handlers is the TimerService.
type handlers struct {
	pb.UnimplementedTimerServiceServer
	*Server
}

// answer runs a single call against the timers that its caller is to see.
func answer[Resp any](ctx context.Context, h *handlers, call func(timers) (*Resp, *refusal.Error)) (*Resp, error) {
	t := h.timersFor(ctx)
	_, single := t.(*local)
	for waited := time.Duration(0); ; waited += movePoll {
		resp, err := call(t)
		if err == nil {
			return resp, nil
		}
		if single || err.Reason != pb.ReasonNotServing || waited >= moveWait {
			return nil, statusOf(err)
		}
		select {
		case <-time.After(movePoll):
		case <-h.drain.Done():
			return nil, statusOf(err)
		case <-ctx.Done():
			return nil, statusOf(err)
		}
	}
}

// answerIf is answer for a caller with a right on a queue.
func answerIf[Resp any](ctx context.Context, h *handlers, right access.Rights, name string, call func(timers) (*Resp, *refusal.Error)) (*Resp, error) {
	if err := permit(callOf(ctx).grant, right, name); err != nil {
		return nil, statusOf(err)
	}
	return answer(ctx, h, call)
}

// one answers a call as a batch of one item.
func one[Resp any](ctx context.Context, h *handlers, req *pb.BatchRequest, answers func(*pb.BatchResponse) []*Resp) (*Resp, error) {
	if err := h.checkSize(sizeOf(req)); err != nil {
		return nil, statusOf(err)
	}
	if err := permitAll(callOf(ctx).grant, req); err != nil {
		return nil, statusOf(err)
	}
	return answer(ctx, h, func(t timers) (*Resp, *refusal.Error) {
		r := t.apply(ctx, req)
		defer r.release()
		if r.settle(ctx); len(r.Errors) > 0 {
			return nil, &refusal.Error{Reason: r.Errors[0].Reason, Message: r.Errors[0].Message}
		}
		list := answers(r.BatchResponse)
		resp := list[0]
		list[0] = nil // it outlives r
		return resp, nil
	})
}

func (h *handlers) Schedule(ctx context.Context, req *pb.ScheduleRequest) (*pb.ScheduleResponse, error) {
	return one(ctx, h, &batchReq{Schedules: []*pb.ScheduleRequest{req}}, (*batchResp).GetSchedules)
}

func (h *handlers) Reschedule(ctx context.Context, req *pb.RescheduleRequest) (*pb.RescheduleResponse, error) {
	return one(ctx, h, &batchReq{Reschedules: []*pb.RescheduleRequest{req}}, (*batchResp).GetReschedules)
}

func (h *handlers) Stop(ctx context.Context, req *pb.StopRequest) (*pb.StopResponse, error) {
	return one(ctx, h, &batchReq{Stops: []*pb.StopRequest{req}}, (*batchResp).GetStops)
}

func (h *handlers) Ack(ctx context.Context, req *pb.AckRequest) (*pb.AckResponse, error) {
	return one(ctx, h, &batchReq{Acks: []*pb.AckRequest{req}}, (*batchResp).GetAcks)
}

func (h *handlers) Nack(ctx context.Context, req *pb.NackRequest) (*pb.NackResponse, error) {
	return one(ctx, h, &batchReq{Nacks: []*pb.NackRequest{req}}, (*batchResp).GetNacks)
}

func (h *handlers) Snooze(ctx context.Context, req *pb.SnoozeRequest) (*pb.SnoozeResponse, error) {
	return one(ctx, h, &batchReq{Snoozes: []*pb.SnoozeRequest{req}}, (*batchResp).GetSnoozes)
}

func (h *handlers) Extend(ctx context.Context, req *pb.ExtendRequest) (*pb.ExtendResponse, error) {
	return one(ctx, h, &batchReq{Extends: []*pb.ExtendRequest{req}}, (*batchResp).GetExtends)
}

func (h *handlers) Get(ctx context.Context, req *pb.GetRequest) (*pb.GetResponse, error) {
	return answerIf(ctx, h, access.Read, req.Queue, func(t timers) (*pb.GetResponse, *refusal.Error) { return t.get(ctx, req) })
}

func (h *handlers) List(ctx context.Context, req *pb.ListRequest) (*pb.ListResponse, error) {
	return answerIf(ctx, h, access.Read, req.Queue, func(t timers) (*pb.ListResponse, *refusal.Error) { return t.list(ctx, req) })
}

func (h *handlers) Purge(ctx context.Context, req *pb.PurgeRequest) (*pb.PurgeResponse, error) {
	return answerIf(ctx, h, access.Admin, req.Queue, func(t timers) (*pb.PurgeResponse, *refusal.Error) { return t.purge(ctx, req) })
}

func (h *handlers) Pause(ctx context.Context, req *pb.PauseRequest) (*pb.PauseResponse, error) {
	return answerIf(ctx, h, access.Admin, req.Queue, func(t timers) (*pb.PauseResponse, *refusal.Error) { return t.pause(ctx, req) })
}

func (h *handlers) Stats(ctx context.Context, _ *pb.StatsRequest) (*pb.StatsResponse, error) {
	resp, err := answer(ctx, h, func(t timers) (*pb.StatsResponse, *refusal.Error) { return t.stats(ctx) })
	if err != nil {
		return nil, err
	}
	grant := callOf(ctx).grant
	resp.Queues = slices.DeleteFunc(resp.Queues, func(q *pb.QueueStats) bool { return !grant.Allows(access.Read, q.Queue) })
	return resp, nil
}
