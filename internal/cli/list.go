package cli

import (
	"bufio"
	"cmp"
	"context"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

// List is the command that shows a queue's timers.
type List struct {
	Filter
	Limit *uint `placeholder:"N" help:"Show at most this many; 0 shows all (default 100, or all with --json)."`
	InQueue
}

// Help adds examples to --help.
func (*List) Help() string {
	return `Listing consumes nothing. The table is sorted by deadline; JSON is streamed in no set order.

Examples:

	timerd list
	timerd list --queue webhooks --state dead
	timerd list --prefix order- --due-before 1h --json`
}

// Run prints the timers.
func (cmd *List) Run(ctx context.Context) error {
	filter, err := cmd.parse()
	if err != nil {
		return err
	}
	return cmd.with(ctx, func(c *client.Client) error {
		if err := refusePattern(ctx, c, cmd.Queue); err != nil {
			return err
		}
		timers := c.List(ctx, cmd.Queue, filter)
		if cmd.JSON {
			return cmd.stream(timers)
		}
		return cmd.table(timers)
	})
}

func (cmd *List) stream(timers iter.Seq2[client.Timer, error]) error {
	out, n := bufio.NewWriterSize(os.Stdout, 64<<10), uint(0)
	for t, err := range timers {
		if err == nil {
			err = writeJSON(out, spelling.TimerOf(&t))
		}
		if err != nil {
			return cmp.Or(out.Flush(), err)
		}
		if n++; cmd.Limit != nil && n == *cmd.Limit {
			break
		}
	}
	return out.Flush()
}

func (cmd *List) table(timers iter.Seq2[client.Timer, error]) error {
	limit := *cmp.Or(cmd.Limit, new(uint(100)))
	var shown []client.Timer
	more := false
	for t, err := range timers {
		if err != nil {
			return err
		}
		if more = limit > 0 && uint(len(shown)) == limit; more {
			break
		}
		t.Payload = []byte(brief(string(t.Payload))) // only this much is kept of a large one
		shown = append(shown, t)
	}
	if len(shown) == 0 {
		which := "No timers"
		if cmd.Filter != (Filter{}) {
			which = "No matching timers"
		}
		note("%s in queue %s; 'timerd stats' shows every queue.", which, plain(cmd.Queue))
		return nil
	}
	slices.SortFunc(shown, func(a, b client.Timer) int {
		return cmp.Or(a.Deadline.Compare(b.Deadline), strings.Compare(a.ID, b.ID))
	})
	rows := [][]string{{"ID", "STATE", "DEADLINE", "DUE", "REPEATS", "PRIORITY", "FAILED", "TICKS GIVEN UP", "LAST ERROR", "PAYLOAD"}}
	for _, t := range shown {
		rows = append(rows, []string{
			plain(t.ID), stateOf(&t), timetext.Local(t.Deadline), timetext.Relative(t.Deadline), repeats(&t.Options),
			ifSet(t.Priority), ifSet(t.FailedAttempts), ifSet(t.TicksGivenUp), brief(t.LastError), string(t.Payload),
		})
	}
	err := printTable(rows)
	if more {
		note("There are more, and these are not the %d soonest. Narrow with --prefix, --state or --due-before, or use --limit 0.", limit)
	}
	return err
}
