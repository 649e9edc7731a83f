// Command timerd is a server for durable timers, and its command line.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/timerd/timerd/internal/cli"
)

type root struct {
	Serve serveCmd `cmd:"" help:"Run the server."`

	Schedule   cli.Schedule   `cmd:"" group:"Timers" help:"Create a timer."`
	Reschedule cli.Reschedule `cmd:"" group:"Timers" help:"Move a timer's deadline, or revive dead timers."`
	Fire       cli.Fire       `cmd:"" group:"Timers" help:"Run a timer now, and keep its ticks."`
	Stop       cli.Stop       `cmd:"" group:"Timers" help:"Cancel a timer."`
	Get        cli.Get        `cmd:"" group:"Timers" help:"Show a timer."`

	Watch     cli.Watch     `cmd:"" group:"Queues" help:"Consume a queue's firings and print them."`
	Run       cli.Run       `cmd:"" group:"Queues" help:"Run a command for each firing of a queue."`
	List      cli.List      `cmd:"" group:"Queues" help:"Show a queue's timers."`
	Purge     cli.Purge     `cmd:"" group:"Queues" help:"Remove a queue's timers."`
	Pause     cli.Pause     `cmd:"" group:"Queues" help:"Hold back a queue's firings."`
	Resume    cli.Resume    `cmd:"" group:"Queues" help:"Let a paused queue fire again."`
	Configure cli.Configure `cmd:"" group:"Queues" help:"Show or change a queue's rate, retries, history and webhook."`
	Stats     cli.Stats     `cmd:"" group:"Queues" help:"Count timers by queue and state."`
	Export    cli.Export    `cmd:"" group:"Queues" help:"Write timers as JSON Lines."`
	Import    cli.Import    `cmd:"" group:"Queues" help:"Read timers from an export, CSV or JSON."`

	Bench      benchCmd       `cmd:"" help:"Measure a server with a load of its own."`
	Completion cli.Completion `cmd:"" help:"Print the set-up for shell completion."`
	Version    versionCmd     `cmd:"" help:"Print the version."`
}

const description = `Durable timers: never early, never lost.

Try it, with 'timerd serve' running in another terminal:

	timerd schedule tea --in 3s --payload 'the tea is ready'
	timerd watch`

func main() { os.Exit(cli.Report(run(os.Args[1:]))) }

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills

	parser, err := kong.New(new(root),
		kong.Name("timerd"),
		kong.Description(description),
		kong.DefaultEnvars("TIMERD"),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, FlagsLast: true, WrapUpperBound: 120}),
		kong.BindTo(ctx, (*context.Context)(nil)),
	)
	if err != nil {
		return err
	}
	cli.MaybeComplete(parser)
	switch {
	case len(args) == 0:
		args = []string{"--help"}
	case args[0] == "help":
		args = append(args[1:], "--help")
	case args[0] == "--version":
		args[0] = "version"
	}
	command, err := parser.Parse(args)
	if err != nil {
		return cli.Usage(fmt.Errorf("%w (see --help)", err))
	}
	return command.Run()
}
