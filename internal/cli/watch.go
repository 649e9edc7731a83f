package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

// Selection is the flags that choose which firings to consume.
type Selection struct {
	ID    string `help:"Consume only this timer, which need not exist yet."`
	Count uint32 `short:"n" placeholder:"N" help:"Exit after this many firings, and fetch no more."`
}

// consume is Consume for the firings chosen. Being interrupted short of --count is an error.
func (f *Selection) consume(ctx context.Context, c *client.Client, queue string, handle client.Handler, opts ...client.ConsumeOption) error {
	var handled atomic.Uint32
	err := c.Consume(ctx, queue, func(ctx context.Context, firing client.Firing) error {
		defer handled.Inc()
		return handle(ctx, firing)
	}, append(opts, client.OnlyID(f.ID), client.MaxFirings(f.Count))...)
	if err == nil && f.Count > 0 && ctx.Err() != nil {
		return fail(exitInterrupted, "interrupted after %d of %d firings", handled.Load(), f.Count)
	}
	return err
}

// Watch is the command that consumes firings and prints them.
type Watch struct {
	Selection
	Prefetch int `placeholder:"N" help:"Fetch this many ahead, to drain a backlog quickly."`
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

// Run prints firings until it is interrupted or has seen enough.
func (cmd *Watch) Run(ctx context.Context) error {
	signal.Ignore(syscall.SIGPIPE) // dying of a closed pipe would lose the acks of lines already written
	return cmd.with(ctx, func(c *client.Client) error {
		note("Consuming queue %s: firings shown here are acked, and no other consumer gets them. Ctrl-C stops.", plain(cmd.Queue))
		watching, stop := context.WithCancel(ctx)
		defer stop()
		var writeErr error
		err := cmd.consume(watching, c, cmd.Queue, func(_ context.Context, f client.Firing) error {
			if writeErr = cmd.show(&f); writeErr != nil {
				stop() // a handler that is cut short gives its firing back, and spends no attempt
				return context.Canceled
			}
			return nil
		}, client.Concurrency(1), client.Prefetch(cmd.Prefetch), client.DrainTimeout(2*time.Second))
		switch {
		case errors.Is(writeErr, syscall.EPIPE):
			return nil
		case writeErr != nil:
			return fmt.Errorf("%w; that firing was not acked", writeErr)
		}
		return err
	})
}

func (cmd *Watch) show(f *client.Firing) error {
	if cmd.JSON {
		return writeJSON(os.Stdout, spelling.FiringOf(f.Queue, &pb.Firing{
			Id: f.ID, Generation: f.Generation, Payload: f.Payload, Headers: f.Headers, DeadlineMs: unixMilli(f.Deadline), TickMs: unixMilli(f.Tick),
			Attempt: f.Attempt, Missed: f.Missed, Overdue: f.Overdue,
		}))
	}
	cells := []string{timetext.Local(f.Deadline), plain(f.ID)}
	if f.Attempt > 1 {
		cells = append(cells, fmt.Sprintf("(attempt %d)", f.Attempt))
	}
	if f.Missed > 0 {
		cells = append(cells, fmt.Sprintf("(%s missed)", countOf(f.Missed, "tick")))
	}
	if f.Overdue {
		cells = append(cells, "(overdue)")
	}
	if len(f.Headers) > 0 {
		cells = append(cells, "["+strings.Join(pairs(f.Headers), " ")+"]")
	}
	if len(f.Payload) > 0 {
		cells = append(cells, plain(string(f.Payload)))
	}
	_, err := fmt.Println(strings.Join(cells, "  "))
	return err
}
