package cli

import (
	"context"

	"github.com/timerd/timerd/client"
)

// Purge is the command that removes many timers.
type Purge struct {
	Filter
	All    bool `help:"Remove every timer of the queue. Required when there is no filter."`
	DryRun bool `help:"Count, and remove nothing."`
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
	if cmd.Filter == (Filter{}) && !cmd.All && !cmd.DryRun {
		return fail(exitUsage, "this would empty queue %s; confirm with --all, or choose with --prefix, --state or --due-before", plain(cmd.Queue))
	}
	return cmd.with(ctx, func(c *client.Client) error {
		n, err := c.Purge(ctx, client.Purge{Queue: cmd.Queue, Filter: filter, All: cmd.Filter == (Filter{}), DryRun: cmd.DryRun})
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
		if err := c.Pause(ctx, cmd.Queue); err != nil {
			return err
		}
		return cmd.print(pause{cmd.Queue, true}, "Paused queue %s; nothing fires until 'timerd resume'", plain(cmd.Queue))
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
		if err := c.Resume(ctx, cmd.Queue); err != nil {
			return err
		}
		return cmd.print(pause{cmd.Queue, false}, "Resumed queue %s", plain(cmd.Queue))
	})
}

type pause struct {
	Queue  string `json:"queue"`
	Paused bool   `json:"paused"`
}
