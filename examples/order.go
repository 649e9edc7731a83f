package examples

import (
	"context"
	"errors"
	"time"

	"github.com/timerd/timerd/client"
)

// ErrExpired means that a payment came too late.
var ErrExpired = errors.New("the order has expired")

// Settle gives an unpaid order its final status, and returns the status that it has now. In SQL:
//
//	UPDATE orders SET status = CASE status WHEN 'unpaid' THEN $2 ELSE status END WHERE id = $1 RETURNING status
type Settle func(ctx context.Context, order, status string) (string, error)

// PlaceOrder starts the clock. Repeating it, after an error for instance, is harmless.
func PlaceOrder(ctx context.Context, c *client.Client, order string, payWithin time.Duration) error {
	_, err := c.Schedule(ctx, client.Schedule{Queue: "unpaid", ID: order, In: payWithin, IfExists: client.Keep})
	return err
}

// PayOrder returns nil only if the order is paid and will never be cancelled. It is safe to repeat.
func PayOrder(ctx context.Context, c *client.Client, settle Settle, order string) error {
	status, err := settle(ctx, order, "paid")
	if err != nil {
		return err
	}
	if status != "paid" {
		return ErrExpired
	}
	// If this fails, the timer fires and finds the order paid.
	_, _ = c.Stop(ctx, client.Stop{Queue: "unpaid", ID: order})
	return nil
}

// CancelUnpaid runs until ctx ends. It may see an order twice, so restock must be idempotent.
func CancelUnpaid(ctx context.Context, c *client.Client, settle Settle, restock func(order string) error) error {
	return c.Consume(ctx, "unpaid", func(ctx context.Context, f client.Firing) error {
		status, err := settle(ctx, f.ID, "cancelled")
		if err != nil || status != "cancelled" {
			return err
		}
		return restock(f.ID)
	})
}
