package grpcapi

import (
	"context"
	"errors"

	peerpb "github.com/timerd/timerd/api/timerd/peer/v1"
	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/cluster/peer"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/telemetry"
)

// timerService's methods return refusals as they are. The registrar turns them into statuses.
type timerService struct {
	pb.UnimplementedTimerServiceServer
	metrics *telemetry.Metrics
}

// result keeps a nil refusal from becoming an error that is not nil.
func result[Resp any](resp *Resp, refused *refusal.Error) (*Resp, error) {
	if refused != nil {
		return nil, refused
	}
	return resp, nil
}

func (timerService) Schedule(ctx context.Context, req *pb.ScheduleRequest) (*pb.ScheduleResponse, error) {
	return result(gateway.Do(ctx, streamOf(ctx).call, batch.Schedules, req))
}

func (timerService) Reschedule(ctx context.Context, req *pb.RescheduleRequest) (*pb.RescheduleResponse, error) {
	return result(gateway.Do(ctx, streamOf(ctx).call, batch.Reschedules, req))
}

func (timerService) Stop(ctx context.Context, req *pb.StopRequest) (*pb.StopResponse, error) {
	return result(gateway.Do(ctx, streamOf(ctx).call, batch.Stops, req))
}

func (timerService) Ack(ctx context.Context, req *pb.AckRequest) (*pb.AckResponse, error) {
	return result(gateway.Do(ctx, streamOf(ctx).call, batch.Acks, req))
}

func (timerService) Nack(ctx context.Context, req *pb.NackRequest) (*pb.NackResponse, error) {
	return result(gateway.Do(ctx, streamOf(ctx).call, batch.Nacks, req))
}

func (timerService) Snooze(ctx context.Context, req *pb.SnoozeRequest) (*pb.SnoozeResponse, error) {
	return result(gateway.Do(ctx, streamOf(ctx).call, batch.Snoozes, req))
}

func (timerService) Extend(ctx context.Context, req *pb.ExtendRequest) (*pb.ExtendResponse, error) {
	return result(gateway.Do(ctx, streamOf(ctx).call, batch.Extends, req))
}

func (timerService) Release(ctx context.Context, req *pb.ReleaseRequest) (*pb.ReleaseResponse, error) {
	return result(gateway.Do(ctx, streamOf(ctx).call, batch.Releases, req))
}

func (timerService) Get(ctx context.Context, req *pb.GetRequest) (*pb.GetResponse, error) {
	return result(streamOf(ctx).call.Get(ctx, req))
}

func (timerService) List(ctx context.Context, req *pb.ListRequest) (*pb.ListResponse, error) {
	return result(streamOf(ctx).call.List(ctx, req))
}

func (timerService) Purge(ctx context.Context, req *pb.PurgeRequest) (*pb.PurgeResponse, error) {
	return result(streamOf(ctx).call.Purge(ctx, req))
}

func (timerService) Pause(ctx context.Context, req *pb.PauseRequest) (*pb.PauseResponse, error) {
	return result(streamOf(ctx).call.Pause(ctx, req))
}

func (timerService) Configure(ctx context.Context, req *pb.ConfigureRequest) (*pb.ConfigureResponse, error) {
	return result(streamOf(ctx).call.Configure(ctx, req))
}

func (timerService) Preview(ctx context.Context, req *pb.PreviewRequest) (*pb.PreviewResponse, error) {
	return result(streamOf(ctx).call.Preview(ctx, req))
}

func (timerService) Stats(ctx context.Context, req *pb.StatsRequest) (*pb.StatsResponse, error) {
	return result(streamOf(ctx).call.Stats(ctx, req))
}

func (timerService) Watch(req *pb.WatchRequest, out pb.TimerService_WatchServer) error {
	var resp pb.WatchResponse
	err := streamOf(out.Context()).call.Watch(out.Context(), req, func(firings []*pb.Firing) error {
		resp.Firings = firings
		err := out.Send(&resp)
		if resp.Firings = nil; err != nil {
			<-out.Context().Done() // gRPC ends a stream that fails, and the gateway goes by how it ended
		}
		return err
	})
	if errors.Is(err, admission.ErrBroken) || errors.Is(err, admission.ErrHungUp) {
		return context.Canceled // as for any other call on that connection
	}
	return err
}

type peerService struct {
	peerpb.UnimplementedPeerServiceServer
}

func (peerService) Feed(feed peerpb.PeerService_FeedServer) error {
	call := streamOf(feed.Context()).call
	local, _, denied := call.AsPeer()
	if denied == nil {
		denied = call.Ticket().CheckFeed()
	}
	if denied != nil {
		return denied
	}
	ctx, cancel := call.UntilDrainOrRevoke(feed.Context())
	defer cancel(nil)
	return peer.ServeFeed(ctx, local, feed)
}

func (peerService) StoreSettings(ctx context.Context, req *peerpb.StoreSettingsRequest) (*peerpb.StoreSettingsResponse, error) {
	local, partitions, refused := streamOf(ctx).call.AsPeer()
	if refused == nil {
		refused = local.StoreSettings(ctx, req, partitions)
	}
	return result(new(peerpb.StoreSettingsResponse), refused)
}

func (peerService) Lend(ctx context.Context, req *peerpb.LendRequest) (*peerpb.LendResponse, error) {
	local, _, denied := streamOf(ctx).call.AsPeer()
	if denied != nil {
		return nil, denied
	}
	return result(peer.ServeLend(ctx, local, req))
}
