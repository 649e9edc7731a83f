package examples

import (
	"context"
	"time"

	"github.com/timerd/timerd/client"
)

// Heartbeat pushes a device's deadline back. The timer fires only if the beats stop.
func Heartbeat(ctx context.Context, c *client.Client, device string, timeout time.Duration) error {
	_, err := c.Schedule(ctx, client.Schedule{
		Queue: "heartbeats", ID: device, In: timeout, IfExists: client.Replace,
		Grace: timeout, // after an outage of timerd itself, give devices time to be heard
	})
	return err
}

// ReportSilent runs until ctx ends.
func ReportSilent(ctx context.Context, c *client.Client, alert func(device string) error) error {
	return c.Consume(ctx, "heartbeats", func(_ context.Context, f client.Firing) error {
		return alert(f.ID)
	})
}
