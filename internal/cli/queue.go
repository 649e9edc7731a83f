package cli

import (
	"context"
	"strings"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/spelling"
)

// Purge is the command that removes many timers.
type Purge struct {
	Filter
	All     bool `help:"Remove every timer of the queue. Required when there is no filter."`
	Damaged bool `help:"Remove only the frozen timers whose stored bytes are damaged, when no backup has them."`
	DryRun  bool `help:"Count, and remove nothing."`
	InQueue
}

// Help adds examples to --help.
func (*Purge) Help() string {
	return `Examples:

	timerd purge --queue webhooks --state dead
	timerd purge --prefix test- --dry-run
	timerd purge --queue scratch --all`
}

// Run removes the timers and says how many.
func (cmd *Purge) Run(ctx context.Context) error {
	filter, err := cmd.parse()
	if err != nil {
		return err
	}
	if cmd.Filter == (Filter{}) && !cmd.All && !cmd.DryRun && !cmd.Damaged {
		return fail(exitUsage, "this would empty queue %s; confirm with --all, or choose with --prefix, --state or --due-before", plain(cmd.Queue))
	}
	return cmd.with(ctx, func(c *client.Client) error {
		n, err := c.Purge(ctx, client.Purge{
			Queue: cmd.Queue, Filter: filter, All: cmd.All || cmd.Filter == (Filter{}) && !cmd.Damaged, Damaged: cmd.Damaged, DryRun: cmd.DryRun,
		})
		if err == nil && n == 0 {
			err = checkExists(ctx, c, cmd.Queue)
		}
		if err != nil {
			return err
		}
		verb := "Removed"
		if cmd.DryRun {
			verb = "Would remove"
		}
		return cmd.print(struct {
			Queue   string `json:"queue"`
			Removed uint64 `json:"removed"`
			DryRun  bool   `json:"dry_run"`
		}{cmd.Queue, n, cmd.DryRun}, "%s %s from queue %s", verb, countOf(n, "timer"), plain(cmd.Queue))
	})
}

// Pause is the command that holds back a queue's firings.
type Pause struct{ InQueue }

// Help adds examples to --help.
func (*Pause) Help() string {
	return `Timers can still be scheduled and stopped. The pause lasts across restarts.

Example:

	timerd pause --queue webhooks`
}

// Run pauses the queue.
func (cmd *Pause) Run(ctx context.Context) error {
	return cmd.with(ctx, func(c *client.Client) error {
		if err := refusePattern(ctx, c, cmd.Queue); err != nil {
			return err
		}
		if err := c.Pause(ctx, cmd.Queue); err != nil {
			return err
		}
		return cmd.print(spelling.Pause{Queue: cmd.Queue, Paused: true}, "Paused queue %s; nothing fires until 'timerd resume'", plain(cmd.Queue))
	})
}

// Resume is the command that ends a pause.
type Resume struct{ InQueue }

// Help adds examples to --help.
func (*Resume) Help() string {
	return `Example:

	timerd resume --queue webhooks`
}

// Run resumes the queue.
func (cmd *Resume) Run(ctx context.Context) error {
	return cmd.with(ctx, func(c *client.Client) error {
		if err := refusePattern(ctx, c, cmd.Queue); err != nil {
			return err
		}
		if err := c.Resume(ctx, cmd.Queue); err != nil {
			return err
		}
		return cmd.print(spelling.Pause{Queue: cmd.Queue}, "Resumed queue %s", plain(cmd.Queue))
	})
}

// checkExists explains why a command found nothing, if that is because there is no such queue.
func checkExists(ctx context.Context, c *client.Client, queue string) error {
	stats, err := statsOf(ctx, c, queue)
	if err != nil || len(stats.Queues) > 0 || len(stats.MissingPartitions) > 0 {
		return nil // a token may not be allowed to look
	}
	return noSuchQueue(queue)
}

// refusePattern fails for a name such as '*', unless some queue really has it.
func refusePattern(ctx context.Context, c *client.Client, queue string) error {
	if !looksLikePattern(queue) {
		return nil
	}
	return checkExists(ctx, c, queue)
}

func looksLikePattern(queue string) bool { return strings.ContainsAny(queue, "*?") }

// noSuchQueue is an error only for a pattern. A queue ceases to exist whenever it is
// empty, and a script that cleans up must not fail for that.
func noSuchQueue(queue string) error {
	if looksLikePattern(queue) {
		return fail(exitNotFound, "there is no queue named %s, and --queue takes no patterns; 'timerd stats' lists the queues", plain(queue))
	}
	note("There is no queue named %s at present; 'timerd stats' lists the queues.", plain(queue))
	return nil
}
