package examples

import (
	"context"
	"time"

	"github.com/timerd/timerd/client"
)

// Edited asks for a save once edits pause for quiet, or atMost after the first of them.
func Edited(ctx context.Context, c *client.Client, doc string, text []byte, quiet, atMost time.Duration) error {
	_, err := c.Schedule(ctx, client.Schedule{
		Queue: "saves", ID: doc, Payload: text, In: quiet, MaxDelay: atMost, IfExists: client.Replace,
	})
	return err
}

// SaveEdits runs until ctx ends. Saves of one document can overlap, so keep the highest version.
func SaveEdits(ctx context.Context, c *client.Client, save func(doc string, version uint64, text []byte) error) error {
	return c.Consume(ctx, "saves", func(_ context.Context, f client.Firing) error {
		return save(f.ID, f.Generation, f.Payload)
	})
}
