package journal

import (
	"context"
	"errors"
)

// Paused is what Log.Held returns while it cannot tell whether the Log has
// another owner. Nothing read from memory may be reported until it can.
type Paused struct {
	Changed <-chan struct{} // closed when it is worth asking again
}

func (Paused) Error() string { return "the log is paused until its lease is renewed" }

// IsPaused reports whether err is Paused.
func IsPaused(err error) bool {
	_, paused := errors.AsType[Paused](err)
	return paused
}

// AwaitHeld is log.Held, but waits out a pause.
func AwaitHeld(ctx context.Context, log Log) error {
	for {
		err := log.Held()
		paused, ok := errors.AsType[Paused](err)
		if !ok {
			return err
		}
		select {
		case <-paused.Changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
