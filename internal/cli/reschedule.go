package cli

import (
	"context"
	"errors"
	"time"

	"github.com/timerd/timerd/client"
)

// Reschedule is the command that moves a deadline.
type Reschedule struct {
	ID string `arg:"" optional:"" help:"The timer to move."`
	Deadline
	Dead         bool   `xor:"which" help:"Instead of one timer, revive every dead timer of the queue."`
	IfGeneration uint64 `xor:"which" placeholder:"N" help:"Fail unless the timer has this generation."`
	InQueue
}

// Help adds examples to --help.
func (*Reschedule) Help() string {
	return `The payload and options are kept. A dead timer gets fresh attempts.

Examples:

	timerd reschedule order-42 --in 1h
	timerd reschedule --queue webhooks --dead --in 0s`
}

// Run moves the timer and shows its deadline as understood.
func (cmd *Reschedule) Run(ctx context.Context) error {
	move := client.Reschedule{Queue: cmd.Queue, ID: cmd.ID, IfGeneration: cmd.IfGeneration}
	var err error
	switch {
	case cmd.Dead == (cmd.ID != ""):
		err = errors.New("give either a timer's id or --dead")
	case cmd.In != nil:
		move.In = time.Duration(*cmd.In)
	case cmd.At != "":
		move.At, err = parseTime(cmd.At, time.Local)
	default:
		err = errors.New("say when, with --in or --at; --in 0s means now")
	}
	if err != nil {
		return Usage(err)
	}
	return cmd.with(ctx, func(c *client.Client) error {
		if cmd.Dead {
			return cmd.revive(ctx, c, move)
		}
		r, err := c.Reschedule(ctx, move)
		switch {
		case err != nil:
			return err
		case r.Outcome == client.NotFound:
			return cmd.refuse(changeOf(cmd.Queue, cmd.ID, r), cmd.notFound(cmd.ID))
		case r.Outcome == client.TooLate && !cmd.JSON:
			note("Its earlier deadline had already fired; it will fire again.")
		}
		return cmd.print(changeOf(cmd.Queue, cmd.ID, r), "Rescheduled %s: due %s", cmd.name(cmd.ID), when(r.Deadline))
	})
}

// revive moves each dead timer, unless it has changed since it was listed.
func (cmd *Reschedule) revive(ctx context.Context, c *client.Client, move client.Reschedule) error {
	var moves []client.Reschedule
	revived := 0
	flush := func() error {
		results, err := c.RescheduleMany(ctx, moves)
		for i, r := range results {
			if err := itemError(err, i); err != nil && !errors.Is(err, client.ErrWrongGeneration) {
				return err
			}
			if r.Generation != 0 && r.Outcome != client.NotFound {
				revived++
			}
		}
		moves = moves[:0]
		return nil
	}
	for t, err := range c.List(ctx, cmd.Queue, client.Filter{State: client.Dead}) {
		move.ID, move.IfGeneration = t.ID, t.Generation
		if moves = append(moves, move); err == nil && len(moves) == batchLines {
			err = flush()
		}
		if err != nil {
			return err
		}
	}
	if err := flush(); err != nil {
		return err
	}
	return cmd.print(struct {
		Queue   string `json:"queue"`
		Revived int    `json:"revived"`
	}{cmd.Queue, revived}, "Revived %s in queue %s", countOf(revived, "dead timer"), plain(cmd.Queue))
}

// itemError picks one item's failure out of the error of a call on many.
func itemError(err error, i int) error {
	if errs, ok := errors.AsType[client.BulkError](err); ok {
		return errs[i]
	}
	return err
}
