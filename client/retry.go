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
	// longestPauseWhenFull keeps thousands of refused watchers from becoming a load of their own.
	longestPauseWhenFull = 5 * time.Second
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
	if stop := c.sleep(ctx, r, longestPause); stop != nil {
		return fmt.Errorf("%w: %w", stop, err)
	}
	return nil
}

// sleep waits longer each time, with jitter so that a fleet of clients does not return as one.
func (c *Client) sleep(ctx context.Context, r *retry, longest time.Duration) error {
	r.pause = min(max(2*r.pause, firstPause), longest)
	select {
	case <-time.After(r.pause/2 + rand.N(r.pause/2)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.open.Done():
		return ErrClosed
	}
}

// An outage paces and logs the attempts of one of a consumer's loops, which never give up.
type outage struct {
	consumer *consumer
	what     string // that cannot be done, such as "receive firings"
	retry
	warned time.Time
}

// wait pauses after a failure. It logs the first, and then one a minute.
func (o *outage) wait(ctx context.Context, err error) error {
	const handover = time.Second // a node that refuses for less than this is not worth a warning
	c := o.consumer.client
	if o.since.IsZero() {
		o.since = time.Now()
	}
	expected := errors.Is(err, errSplit) || errors.Is(err, ErrNotServing) && time.Since(o.since) < handover
	if !expected && time.Since(o.warned) > time.Minute {
		c.log.Warn("timerd: cannot "+o.what+"; still trying", "queue", o.consumer.queue, "error", err)
		o.warned = time.Now()
	}
	if errors.Is(err, ErrTooManyStreams) || noRoom(err) {
		return c.sleep(ctx, &o.retry, longestPauseWhenFull)
	}
	return c.sleep(ctx, &o.retry, longestPause)
}

// end notes a success.
func (o *outage) end() {
	if !o.warned.IsZero() {
		o.consumer.client.log.Info("timerd: can "+o.what+" again", "queue", o.consumer.queue, "after", time.Since(o.since).Round(time.Millisecond))
	}
	o.retry, o.warned = retry{}, time.Time{}
}
