package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	firstPause   = 2 * time.Millisecond
	longestPause = 250 * time.Millisecond
)

// A retry paces the attempts of one call. Its zero value has seen no failure.
type retry struct {
	since time.Time
	pause time.Duration
}

// again waits until a call that failed with err should be sent again, and returns nil;
// or it returns the error that the call ends with.
func (c *Client) again(ctx context.Context, r *retry, err error) error {
	switch {
	case !resendable(err):
		return err
	case errors.Is(err, errSplit):
		return nil
	case r.since.IsZero():
		r.since = time.Now()
	}
	if time.Since(r.since) >= c.retryFor {
		return err
	}
	if stop := c.sleep(ctx, r); stop != nil {
		return fmt.Errorf("%w: %w", stop, err)
	}
	return nil
}

// sleep waits longer each time, with jitter so that a fleet of clients does not return as one.
func (c *Client) sleep(ctx context.Context, r *retry) error {
	r.pause = min(max(2*r.pause, firstPause), longestPause)
	select {
	case <-time.After(r.pause/2 + rand.N(r.pause/2)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.open.Done():
		return ErrClosed
	}
}
