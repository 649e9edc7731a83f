package cli

import (
	"context"
	"errors"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

// Reschedule is the command that moves a deadline.
type Reschedule struct {
	ID string `arg:"" optional:"" help:"The timer to move."`
	Deadline
	Dead         bool   `xor:"which" help:"Instead of one timer, revive every dead timer of the queue, at once unless told when."`
	Prefix       string `placeholder:"TEXT" help:"With --dead: only timers whose id starts with this."`
	TimeZone     string `placeholder:"ZONE" help:"IANA zone for --at (default local)."`
	KeepPhase    bool   `help:"Add a run at that time, and leave a repeating timer's ticks as they are."`
	IfGeneration uint64 `xor:"which" placeholder:"N" help:"Fail unless the timer has this generation."`
	InQueue
}

// Help adds examples to --help.
func (*Reschedule) Help() string {
	return `The payload and options are kept. A dead timer gets fresh attempts.

Examples:

	timerd reschedule order-42 --in 1h
	timerd reschedule --queue webhooks --dead --prefix order-`
}

// Run moves the timer and shows its deadline as understood.
func (cmd *Reschedule) Run(ctx context.Context) error {
	move := client.Reschedule{Queue: cmd.Queue, ID: cmd.ID, IfGeneration: cmd.IfGeneration, KeepPhase: cmd.KeepPhase}
	var err error
	switch {
	case cmd.Dead == (cmd.ID != ""):
		err = errors.New("give either a timer's id or --dead")
	case cmd.Prefix != "" && !cmd.Dead:
		err = errors.New("--prefix goes with --dead")
	case cmd.In != nil:
		move.In = time.Duration(*cmd.In)
	case cmd.At != "":
		var s *pb.ScheduleRequest
		s, err = (&spelling.Timer{At: cmd.At, Options: spelling.Options{TimeZone: cmd.TimeZone}}).Schedule(localTimes)
		move.At = time.UnixMilli(s.AtMs)
	case !cmd.Dead:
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
			return cmd.refuse(cmd.changeOf(cmd.ID, r), cmd.explainNotFound(ctx, c, cmd.ID))
		case r.Outcome == client.TooLate && cmd.KeepPhase && !cmd.JSON:
			note("It had already fired. If a consumer is running it, nothing was changed.")
		case r.Outcome == client.TooLate && !cmd.JSON:
			note("Its earlier deadline had already fired; it will fire again.")
		}
		return cmd.print(cmd.changeOf(cmd.ID, r), "Rescheduled %s: due %s", cmd.name(cmd.ID), timetext.Describe(r.Deadline))
	})
}

// explainNotFound tells a stopped or ended timer from a missing one, if the token may look.
func (f *InQueue) explainNotFound(ctx context.Context, c *client.Client, id string) error {
	switch t, _ := c.Get(ctx, f.Queue, id); {
	case t.State == client.Ended:
		return fail(exitNotFound, "%s has ended: it was %s; start it anew with 'timerd schedule'", f.name(id), spelledEnding(&t))
	case t.Stopped:
		return fail(exitNotFound, "%s was stopped, which is final; start it anew with 'timerd schedule --if-exists replace'", f.name(id))
	}
	return f.notFound(id)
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
	for t, err := range c.List(ctx, cmd.Queue, client.Filter{State: client.Dead, IDPrefix: cmd.Prefix}) {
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
	if revived == 0 {
		if err := checkExists(ctx, c, cmd.Queue); err != nil {
			return err
		}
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
