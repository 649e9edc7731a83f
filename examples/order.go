package examples

import (
	"context"
	"errors"
	"time"

	"github.com/timerd/timerd/client"
)

// ErrExpired means that a payment came too late.
var ErrExpired = errors.New("the order has expired")

// PlaceOrder starts the clock. Repeating it, after an error for instance, is harmless.
func PlaceOrder(ctx context.Context, c *client.Client, order string, payWithin time.Duration) error {
	_, err := c.Schedule(ctx, client.Schedule{Queue: "unpaid", ID: order, In: payWithin, IfExists: client.Keep})
	return err
}

// PayOrder returns nil only if the order will never be cancelled.
func PayOrder(ctx context.Context, c *client.Client, order string) error {
	outcome, err := c.Stop(ctx, client.Stop{Queue: "unpaid", ID: order})
	if err == nil && outcome != client.InTime {
		return ErrExpired
	}
	return err
}

// CancelUnpaid runs until ctx ends. It may see an order twice, so cancel must be idempotent.
func CancelUnpaid(ctx context.Context, c *client.Client, cancel func(order string) error) error {
	return c.Consume(ctx, "unpaid", func(_ context.Context, f client.Firing) error {
		return cancel(f.ID)
	})
}
