package cli

import (
	"context"
	"errors"
	"os"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

// Stop is the command that cancels a timer.
type Stop struct {
	ID           string `arg:"" help:"The timer to cancel."`
	Force        bool   `help:"Also drop a firing that a consumer has already received, and its retries."`
	IfGeneration uint64 `placeholder:"N" help:"Fail unless the timer has this generation."`
	InQueue
}

// Help adds examples to --help.
func (*Stop) Help() string {
	return `Exits with 0 if the timer will not fire, 3 if there is none, and 4 if it is too late.

Examples:

	timerd stop order-42
	timerd stop hook-9 --queue webhooks --force`
}

// Run stops the timer and says who won the race.
func (cmd *Stop) Run(ctx context.Context) error {
	return cmd.with(ctx, func(c *client.Client) error {
		// Removing a dead timer is answered "too late", which is no failure of this command.
		// A token may not be allowed to look, and then the plain answer stands.
		before, _ := c.Get(ctx, cmd.Queue, cmd.ID)
		outcome, err := c.Stop(ctx, client.Stop{Queue: cmd.Queue, ID: cmd.ID, Force: cmd.Force, IfGeneration: cmd.IfGeneration})
		if err != nil {
			return err
		}
		result, name := cmd.changeOf(cmd.ID, client.Result{Outcome: outcome}), cmd.name(cmd.ID)
		switch {
		case outcome == client.NotFound:
			return cmd.refuse(result, cmd.notFound(cmd.ID))
		case before.State == client.Ended && outcome == client.InTime:
			return cmd.print(result, "Already ended: %s was %s", name, spelledEnding(&before))
		case before.State == client.Ended:
			return cmd.refuse(result, fail(exitConflict, "too late to stop %s: it was %s", name, spelledEnding(&before)))
		case outcome == client.InTime:
			return cmd.print(result, "Stopped %s", name)
		case before.State == client.Dead:
			return cmd.print(result, "Removed %s, which was dead", name)
		case cmd.Force:
			return cmd.print(result, "Dropped %s, which a consumer may already have seen", name)
		}
		return cmd.refuse(result, fail(exitConflict,
			"too late to stop %s: it has fired, and ends once that firing is acked; use --force to drop it", name))
	})
}

func spelledEnding(t *client.Timer) string {
	return endingOf(&pb.Timer{Ending: pb.Ending(t.Ending), Sent: t.Sent}) + ", " + timetext.Describe(t.EndedAt)
}

// changeOf spells the result of a call on one timer.
func (f *InQueue) changeOf(id string, r client.Result) spelling.Change {
	return spelling.Change{
		Queue: f.Queue, ID: id, Outcome: spelling.Name(pb.Outcome(r.Outcome)), Generation: r.Generation,
		Deadline: timetext.Stamp(r.Deadline), State: spelling.Name(pb.State(r.State)), Stopped: r.Stopped,
	}
}

func (f *InQueue) notFound(id string) error {
	return fail(exitNotFound, "no timer %s; it may have fired already, or be in another --queue", f.name(id))
}

// refuse returns err for an outcome that is a failure. Scripts still get the outcome.
func (f *Common) refuse(result spelling.Change, err error) error {
	if f.JSON {
		return errors.Join(err, writeJSON(os.Stdout, result))
	}
	return err
}
