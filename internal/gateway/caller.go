package gateway

import (
	"context"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/access"
	"github.com/timerd/timerd/internal/refusal"
)

// Rights names what the caller may do to a queue or, if none is named, to every queue.
func (c *Call) Rights(queue string) (names []string) {
	for _, right := range []access.Rights{access.Read, access.Schedule, access.Consume, access.Admin} {
		if c.grant.AllowsEverywhere(right) || queue != "" && c.grant.Allows(right, queue) {
			names = append(names, right.String())
		}
	}
	return names
}

// Queue is one queue's row of Stats, which is all zeros if it is not in use. It is refused if part of the queue did not answer.
func (c *Call) Queue(ctx context.Context, queue string) (*pb.QueueStats, *refusal.Error) {
	return answer(ctx, c, c.permit(access.Read, queue), func() (*pb.QueueStats, *refusal.Error) {
		stats, refused := c.timers.Stats(ctx)
		if refused != nil {
			return nil, refused
		}
		if len(stats.MissingPartitions) > 0 {
			return nil, refusal.NotServing
		}
		for _, q := range stats.Queues {
			if q.Queue == queue {
				return q, nil
			}
		}
		return &pb.QueueStats{Queue: queue}, nil
	})
}
