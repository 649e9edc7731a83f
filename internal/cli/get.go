package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

// Get is the command that shows one timer.
type Get struct {
	ID string `arg:"" help:"The timer to show."`
	InQueue
}

// Help adds examples to --help.
func (*Get) Help() string {
	return `Examples:

	timerd get order-42
	timerd get report --queue cron --json`
}

// Run prints the timer.
func (cmd *Get) Run(ctx context.Context) error {
	return cmd.with(ctx, func(c *client.Client) error {
		t, err := c.Get(ctx, cmd.Queue, cmd.ID)
		switch {
		case errors.Is(err, client.ErrNotFound):
			return cmd.notFound(cmd.ID)
		case err != nil:
			return err
		case cmd.JSON:
			return writeJSON(os.Stdout, spelling.TimerOf(&t))
		}
		rows := [][]string{
			{"ID", plain(t.ID)},
			{"Queue", plain(t.Queue)},
			{"State", stateOf(&t)},
			{"Deadline", timetext.Describe(t.Deadline)},
			{"Tick", describeIfSet(t.Tick)},
			{"Generation", strconv.FormatUint(t.Generation, 10)},
			{"Repeats", repeats(&t.Options)},
			{"Priority", ifSet(t.Priority)},
			{"Max attempts", ifSet(t.MaxAttempts)},
			{"Max delay", ifSet(timetext.Duration(t.MaxDelay))},
			{"Grace", ifSet(timetext.Duration(t.Grace))},
			{"Failed attempts", ifSet(t.FailedAttempts)},
			{"Last error", plain(t.LastError)},
			{"Last failed", describeIfSet(t.LastFailed)},
			{"Ticks given up", ifSet(t.TicksGivenUp)},
			{"Payload", plain(string(t.Payload))},
		}
		return printTable(slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
	})
}

func stateOf(t *client.Timer) string {
	if t.Stopped {
		return t.State.String() + ", stopped"
	}
	return t.State.String()
}

func describeIfSet(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return timetext.Describe(t)
}

func ifSet[T comparable](value T) string {
	var zero T
	if value == zero {
		return ""
	}
	return fmt.Sprint(value)
}

func repeats(o *client.Options) string {
	switch {
	case o.Every != 0:
		return "every " + timetext.Duration(o.Every).String()
	case o.Cron != "":
		return plain(o.Cron + " (" + cmp.Or(o.TimeZone, "UTC") + ")") // people expect their own zone, so say which
	}
	return ""
}
