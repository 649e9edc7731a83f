package examples

import (
	"context"
	"errors"

	"github.com/timerd/timerd/client"
)

// ScheduleOnce returns nil once the timer has been scheduled, exactly once. Its queue must keep history.
func ScheduleOnce(ctx context.Context, c *client.Client, s client.Schedule) error {
	s.IfExists = client.Once
	for {
		if _, err := c.Schedule(ctx, s); !errors.Is(err, client.ErrUnknownOutcome) || ctx.Err() != nil {
			return err
		}
	}
}

// StopForCertain says whether the timer was stopped in time, whichever try did it. Its queue must keep history.
func StopForCertain(ctx context.Context, c *client.Client, s client.Stop) (client.Outcome, error) {
	for {
		if outcome, err := c.Stop(ctx, s); !errors.Is(err, client.ErrUnknownOutcome) || ctx.Err() != nil {
			return outcome, err
		}
	}
}
