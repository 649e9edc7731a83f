package examples

import (
	"context"
	"time"

	"github.com/timerd/timerd/client"
)

// Sleep is time.Sleep that survives a restart: run again with the same name, it waits out the rest.
func Sleep(ctx context.Context, c *client.Client, name string, d time.Duration) error {
	_, err := c.Schedule(ctx, client.Schedule{Queue: "sleeps", ID: name, In: d, IfExists: client.Keep})
	if err == nil {
		_, err = c.Wait(ctx, "sleeps", name)
	}
	return err
}
