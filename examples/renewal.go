package examples

import (
	"context"
	"time"

	"github.com/timerd/timerd/client"
)

// RenewMonthly renews a subscription on first's day of each month, at first's time on the customer's clocks.
func RenewMonthly(ctx context.Context, c *client.Client, customer string, first time.Time, zone string) error {
	_, err := c.Schedule(ctx, client.Schedule{
		Queue: "renewals", ID: customer, At: first, EveryMonths: 1, TimeZone: zone, IfExists: client.Keep,
	})
	return err
}
