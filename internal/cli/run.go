package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/timetext"
)

// Run is the command that runs a program for each firing.
type Run struct {
	Command     []string          `arg:"" passthrough:"partial" help:"The program and its arguments. No shell reads them."`
	Queue       string            `short:"q" default:"default" help:"The queue."`
	Concurrency int               `default:"1" placeholder:"N" help:"How many commands run at once (default ${default})."`
	Timeout     timetext.Duration `placeholder:"DURATION" help:"End a command that runs this long, as a failed attempt (default: never)."`
	StopWait    timetext.Duration `default:"20s" placeholder:"DURATION" help:"How long running commands have to finish after SIGTERM or Ctrl-C (default ${default})."`
	AckTimeout  timetext.Duration `default:"30s" placeholder:"DURATION" help:"How long the server waits on a runner that has frozen (default ${default})."`
	Selection
	Connection
}

// Help adds examples to --help.
func (*Run) Help() string {
	return `The payload is on standard input. TIMER_QUEUE, TIMER_ID, TIMER_GENERATION, TIMER_DEADLINE, TIMER_TICK,
TIMER_ATTEMPT, TIMER_MISSED and TIMER_OVERDUE are in the environment. So are the headers: all in TIMER_HEADERS
as JSON, and each as in TIMER_HEADER_TENANT. Exit code 0 acks the firing. Anything else is a failed attempt, with the end of standard error as its reason.

Examples:

	timerd run --queue backups --timeout 1h -- ./backup.sh
	timerd run --queue mail --concurrency 8 -- sh -c 'sendmail "$TIMER_ID"'`
}

// killAfter is how long a command has between SIGTERM and SIGKILL.
const killAfter = 5 * time.Second

var errTimedOut = errors.New("timed out")

// Run consumes the queue until it is interrupted or has run enough.
func (cmd *Run) Run(ctx context.Context) error {
	if cmd.Command[0] == "--" {
		cmd.Command = cmd.Command[1:]
	}
	if len(cmd.Command) == 0 {
		return fail(exitUsage, "give a command to run, as in: timerd run -- ./job.sh")
	}
	if cmd.Timeout < 0 || cmd.StopWait < 0 {
		return fail(exitUsage, "--timeout and --stop-wait cannot be negative")
	}
	if _, err := exec.LookPath(cmd.Command[0]); err != nil { // or it would spend the attempts of every timer
		return Usage(err)
	}
	// A closed standard error must not end the runner. Ignoring the signal would pass that on to commands.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return cmd.with(ctx, func(c *client.Client) error {
		note("Running %s for each firing of queue %s. Ctrl-C stops.", plain(cmd.Command[0]), plain(cmd.Queue))
		return cmd.consume(ctx, c, cmd.Queue, cmd.handle, client.Concurrency(cmd.Concurrency),
			client.AckTimeout(time.Duration(cmd.AckTimeout)), client.DrainTimeout(time.Duration(cmd.StopWait)))
	})
}

func (cmd *Run) handle(ctx context.Context, f client.Firing) error {
	limited := ctx
	if cmd.Timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeoutCause(ctx, time.Duration(cmd.Timeout), errTimedOut)
		defer cancel()
	}
	var stderr stderrTail
	child := exec.CommandContext(limited, cmd.Command[0], cmd.Command[1:]...)
	child.Stdin, child.Stdout, child.Stderr, child.WaitDelay = bytes.NewReader(f.Payload), os.Stdout, &stderr, killAfter
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "TIMER_HEADER_") }) // they would pass for this firing's
	child.Env = append(append(inherited, headerVariables(f.Headers)...), "TIMER_TICK="+timetext.Stamp(f.Tick),
		"TIMER_QUEUE="+f.Queue, "TIMER_ID="+f.ID, fmt.Sprint("TIMER_GENERATION=", f.Generation), "TIMER_DEADLINE="+timetext.Stamp(f.Deadline),
		fmt.Sprint("TIMER_ATTEMPT=", f.Attempt), fmt.Sprint("TIMER_MISSED=", f.Missed), fmt.Sprint("TIMER_OVERDUE=", f.Overdue),
	)
	err := runInGroup(child)
	switch cause := context.Cause(limited); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay): // it succeeded, and left something running that held its pipes
		return nil
	case errors.Is(cause, errTimedOut):
		err = fmt.Errorf("timed out after %v", cmd.Timeout)
	case errors.Is(cause, client.ErrRevoked):
		note("%s: ended, since %v", plain(f.ID), cause)
		return cause
	case cause != nil:
		note("%s: ended after --stop-wait; it will run again, with no attempt spent", plain(f.ID))
		return cause
	}
	note("%s: attempt %d failed: %v", plain(f.ID), f.Attempt, err)
	if said := strings.TrimSpace(strings.ToValidUTF8(string(stderr), "")); said != "" {
		return fmt.Errorf("%w: %s", err, said)
	}
	return err
}

// A stderrTail passes a command's standard error on, and keeps the end of it.
type stderrTail []byte

func (t *stderrTail) Write(p []byte) (int, error) {
	const kept = 900          // with the exit status, it fits the 1 KiB that a server keeps
	_, _ = os.Stderr.Write(p) // failing to log is no failure of the command's
	all := append(*t, p[max(len(p)-kept, 0):]...)
	*t = all[max(len(all)-kept, 0):]
	return len(p), nil
}
