package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/timerd/timerd/client"
)

// Watch is the command that consumes firings and prints them.
type Watch struct {
	ID       string `help:"Consume only this timer, which need not exist yet."`
	Count    uint   `short:"n" placeholder:"N" help:"Exit after this many firings."`
	Prefetch int    `placeholder:"N" help:"Fetch this many ahead, to drain a backlog quickly."`
	InQueue
}

// Help adds examples to --help.
func (*Watch) Help() string {
	return `This CONSUMES: each firing is acked once its line is written, and no other consumer gets it.
To look without consuming, use 'timerd list'.

Examples:

	timerd watch
	timerd watch --queue orders --json >> expired.jsonl
	timerd watch --id build-7 --count 1`
}

type firing struct {
	Queue      string `json:"queue"`
	ID         string `json:"id"`
	Generation uint64 `json:"generation,string"`
	Deadline   string `json:"deadline"`
	Attempt    uint32 `json:"attempt"`
	Missed     uint64 `json:"missed"`
	Overdue    bool   `json:"overdue"`
	Payload
}

// Run prints firings until it is interrupted or has seen enough.
func (cmd *Watch) Run(ctx context.Context) error {
	signal.Ignore(syscall.SIGPIPE) // dying of a closed pipe would lose the acks of lines already written
	return cmd.with(ctx, func(c *client.Client) error {
		note("Consuming queue %s: firings shown here are acked, and no other consumer gets them. Ctrl-C stops.", plain(cmd.Queue))
		watching, stop := context.WithCancel(ctx)
		defer stop()
		var shown uint
		var writeErr error
		err := c.Consume(watching, cmd.Queue, func(handling context.Context, f client.Firing) error {
			if writeErr = cmd.show(&f); writeErr != nil {
				// A handler cut short by the drain gives its firing back and spends no attempt.
				stop()
				<-handling.Done()
				return handling.Err()
			}
			if shown++; shown == cmd.Count {
				stop()
			}
			return nil
		}, client.Concurrency(1), client.Prefetch(cmd.Prefetch), client.OnlyID(cmd.ID), client.DrainTimeout(0))
		switch {
		case writeErr != nil && !errors.Is(writeErr, syscall.EPIPE):
			return fmt.Errorf("%w; that firing was not acked", writeErr)
		case err == nil && shown < cmd.Count && ctx.Err() != nil:
			return fail(exitInterrupted, "interrupted after %d of %d firings", shown, cmd.Count)
		}
		return err
	})
}

func (cmd *Watch) show(f *client.Firing) error {
	if cmd.JSON {
		return writeJSON(os.Stdout, firing{f.Queue, f.ID, f.Generation, stamp(f.Deadline), f.Attempt, f.Missed, f.Overdue, payloadOf(f.Payload)})
	}
	cells := []string{local(f.Deadline), plain(f.ID)}
	if f.Attempt > 1 {
		cells = append(cells, fmt.Sprintf("(attempt %d)", f.Attempt))
	}
	if f.Missed > 0 {
		cells = append(cells, fmt.Sprintf("(%s missed)", countOf(f.Missed, "tick")))
	}
	if f.Overdue {
		cells = append(cells, "(overdue)")
	}
	if len(f.Payload) > 0 {
		cells = append(cells, plain(string(f.Payload)))
	}
	_, err := fmt.Println(strings.Join(cells, "  "))
	return err
}
