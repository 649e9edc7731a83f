package cli

import (
	"context"

	"github.com/timerd/timerd/client"
)

// Fire is the command that runs a timer now.
type Fire struct {
	ID           string `arg:"" help:"The timer to run."`
	IfGeneration uint64 `placeholder:"N" help:"Fail unless the timer has this generation."`
	InQueue
}

// Help adds examples to --help.
func (*Fire) Help() string {
	return `A repeating timer gets one more run, and keeps its ticks. A one-shot timer fires now and not later.
One that a consumer is running is not started again, and the exit code is then 4.

Example:

	timerd fire report --queue cron`
}

// Run makes the timer due.
func (cmd *Fire) Run(ctx context.Context) error {
	return cmd.with(ctx, func(c *client.Client) error {
		// "Too late" is also the answer for a timer that was waiting to retry, and that one does run.
		// A token may not be allowed to look, and then the plain answer stands.
		before, _ := c.Get(ctx, cmd.Queue, cmd.ID)
		r, err := c.Reschedule(ctx, client.Reschedule{Queue: cmd.Queue, ID: cmd.ID, KeepPhase: true, IfGeneration: cmd.IfGeneration})
		result := cmd.changeOf(cmd.ID, r)
		switch {
		case err != nil:
			return err
		case r.Outcome == client.NotFound:
			return cmd.refuse(result, cmd.explainNotFound(ctx, c, cmd.ID))
		case r.Outcome == client.TooLate && r.Generation == before.Generation:
			return cmd.refuse(result, fail(exitConflict, "%s is already running, and was not started again", cmd.name(cmd.ID)))
		case r.Outcome == client.TooLate && before.Generation == 0:
			return cmd.print(result, "Fired %s, unless it was already running", cmd.name(cmd.ID))
		}
		return cmd.print(result, "Fired %s", cmd.name(cmd.ID))
	})
}
