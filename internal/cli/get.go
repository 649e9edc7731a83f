package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/timerd/timerd/client"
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
			return writeJSON(os.Stdout, lineOf(&t))
		}
		rows := [][]string{
			{"ID", plain(t.ID)},
			{"Queue", plain(t.Queue)},
			{"State", t.State.String()},
			{"Deadline", when(t.Deadline)},
			{"Generation", strconv.FormatUint(t.Generation, 10)},
			{"Repeats", repeats(&t.Options)},
			{"Priority", ifSet(t.Priority)},
			{"Max attempts", ifSet(t.MaxAttempts)},
			{"Max delay", ifSet(Duration(t.MaxDelay))},
			{"Grace", ifSet(Duration(t.Grace))},
			{"Failed attempts", ifSet(t.FailedAttempts)},
			{"Last error", plain(t.LastError)},
		}
		if !t.LastFailed.IsZero() {
			rows = append(rows, []string{"Last failed", when(t.LastFailed)})
		}
		rows = append(rows, []string{"Payload", plain(string(t.Payload))})
		return printTable(slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
	})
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
		return "every " + Duration(o.Every).String()
	case o.Cron != "":
		return plain(o.Cron + " (" + cmp.Or(o.TimeZone, "UTC") + ")") // people expect their own zone, so say which
	}
	return ""
}
