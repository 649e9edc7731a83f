package examples

import (
	"context"
	"time"

	"github.com/timerd/timerd/client"
)

// RunReports is called by every replica at start-up. Each tick goes to one of them.
func RunReports(ctx context.Context, c *client.Client, report func(tick time.Time) error) error {
	_, err := c.Schedule(ctx, client.Schedule{
		Queue: "reports", ID: "morning", Cron: "0 9 * * MON-FRI", TimeZone: "Europe/Berlin",
		IfExists: client.Update, // a tick that came due during the deploy is kept
	})
	if err != nil {
		return err
	}
	return c.Consume(ctx, "reports", func(_ context.Context, f client.Firing) error {
		return report(f.Deadline)
	})
}
