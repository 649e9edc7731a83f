package client

import (
	"cmp"
	"context"
	"fmt"
)

// Wait blocks until one timer fires and the server has confirmed its ack. The timer need not
// exist yet. Wait is served ahead of the queue's consumers, but a timer that fires before Wait has
// attached goes to them. A firing that Wait returns is finished, even if this process then
// dies; for work that must not be lost, use [Client.Consume] with [OnlyID].
//
// If ctx ends between the firing and that confirmation, the error is also [ErrUnknownOutcome].
func (c *Client) Wait(ctx context.Context, queue, id string) (Firing, error) {
	if id == "" {
		return Firing{}, invalid("id is required")
	}
	var fired *Firing
	w := c.newConsumer(queue, func(_ context.Context, f Firing) error {
		fired = &f
		return nil
	}, OnlyID(id), Concurrency(1), MaxFirings(1), DrainTimeout(0))
	switch err := w.run(ctx); {
	case fired != nil && w.lostAnswer == nil:
		return *fired, nil
	case fired != nil:
		return Firing{}, unknownOutcome(cmp.Or(err, ctx.Err(), w.lostAnswer))
	case err != nil:
		return Firing{}, err
	case w.watchErr != nil:
		return Firing{}, fmt.Errorf("%w: %w", ctx.Err(), w.watchErr)
	}
	return Firing{}, ctx.Err()
}
