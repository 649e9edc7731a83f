package examples

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/timerd/timerd/client"
)

// SendWebhook queues a delivery, due at once.
func SendWebhook(ctx context.Context, c *client.Client, event string, body []byte) error {
	_, err := c.Schedule(ctx, client.Schedule{
		Queue: "webhooks", ID: event, Payload: body, MaxAttempts: 10, IfExists: client.Keep,
	})
	return err
}

// DeliverWebhooks runs until ctx ends.
func DeliverWebhooks(ctx context.Context, c *client.Client, url string) error {
	web := &http.Client{
		Timeout: 10 * time.Second,
		// Following a redirect would turn the POST into an empty GET, and count that as delivered.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return c.Consume(ctx, "webhooks", func(ctx context.Context, f client.Firing) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(f.Payload))
		if err != nil {
			return err
		}
		req.Header.Set("Idempotency-Key", f.ID)
		resp, err := web.Do(req)
		if err != nil {
			return err // retried after a backoff
		}
		defer resp.Body.Close()
		switch code := resp.StatusCode; {
		case code < 300:
			return nil
		case code == http.StatusTooManyRequests:
			return client.RetryAfter(time.Minute, errors.New(resp.Status))
		case code == http.StatusGone:
			return client.GiveUp(errors.New(resp.Status)) // dead at once
		}
		return errors.New(resp.Status)
	})
}

// Redrive gives every dead letter fresh attempts.
func Redrive(ctx context.Context, c *client.Client) error {
	for dead, err := range c.List(ctx, "webhooks", client.Filter{State: client.Dead}) {
		if err == nil {
			_, err = c.Reschedule(ctx, client.Reschedule{Queue: dead.Queue, ID: dead.ID})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
