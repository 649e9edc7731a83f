package load

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/timerd/timerd/client"
)

// Client is timerd, called through its Go client.
type Client struct {
	Conns []*client.Client
	// Prefetch is the firings that the consumer on each connection holds.
	Prefetch int
}

// Open implements Target. Batches of one go as plain calls, which the client merges.
func (c Client) Open(ctx context.Context, n int) (Lane, error) {
	conn := c.Conns[n%len(c.Conns)]
	schedule := caller(ctx, conn.Schedule, conn.ScheduleMany, client.NotFound, func(t *Timer) client.Schedule {
		return client.Schedule{Queue: t.Queue, ID: t.ID, At: time.UnixMilli(t.DeadlineMs), Payload: t.Payload, Every: t.Every}
	})
	reschedule := caller(ctx, conn.Reschedule, conn.RescheduleMany, client.InTime, func(t *Timer) client.Reschedule {
		return client.Reschedule{Queue: t.Queue, ID: t.ID, At: time.UnixMilli(t.DeadlineMs)}
	})
	stop := caller(ctx, func(ctx context.Context, s client.Stop) (client.Result, error) {
		outcome, err := conn.Stop(ctx, s)
		return client.Result{Outcome: outcome}, err
	}, conn.StopMany, client.InTime, func(t *Timer) client.Stop {
		return client.Stop{Queue: t.Queue, ID: t.ID}
	})
	calls := [...]func([]Timer) error{Schedule: schedule, Reschedule: reschedule, Stop: stop}
	return func(op Op, batch []Timer) error { return calls[op](batch) }, nil
}

// caller returns a function that sends a batch through one or many.
func caller[Item any](
	ctx context.Context,
	one func(context.Context, Item) (client.Result, error),
	many func(context.Context, []Item) ([]client.Result, error),
	won client.Outcome,
	item func(*Timer) Item,
) func([]Timer) error {
	var items []Item
	return func(batch []Timer) error {
		if len(batch) == 1 {
			result, err := one(ctx, item(&batch[0]))
			batch[0].Won = result.Outcome == won
			return err
		}
		items = items[:0]
		for i := range batch {
			items = append(items, item(&batch[i]))
		}
		results, err := many(ctx, items)
		for i, result := range results {
			batch[i].Won = result.Outcome == won
		}
		return err
	}
}

// Consume implements Target.
func (c Client) Consume(ctx context.Context, queue string, receive func([]Firing)) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, conn := range c.Conns {
		group.Go(func() error {
			// The handler never blocks, so one is enough, and may reuse its slice.
			one := make([]Firing, 1)
			return conn.Consume(ctx, queue, func(_ context.Context, f client.Firing) error {
				one[0] = Firing{f.ID, len(f.Payload), f.Deadline.UnixMilli()}
				receive(one)
				return nil
			}, client.Concurrency(1), client.Prefetch(c.Prefetch))
		})
	}
	return group.Wait()
}

// Live implements Target.
func (c Client) Live(ctx context.Context, queues []string) (live int, err error) {
	stats, err := c.Conns[0].Stats(ctx)
	for _, q := range stats.Queues {
		if slices.Contains(queues, q.Queue) {
			live += int(q.Pending + q.Ready + q.InFlight + q.Dead)
		}
	}
	return live, err
}
