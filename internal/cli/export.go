package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/spelling"
)

// Export is the command that writes timers as JSON Lines.
type Export struct {
	File  string `arg:"" optional:"" default:"-" predictor:"file" help:"Where to write (default: standard output). A file appears only when it is complete."`
	Queue string `short:"q" help:"Export only this queue (default: all)."`
	Filter
	Common
}

// Help adds examples to --help.
func (*Export) Help() string {
	return `An export is not a snapshot. A timer that exists throughout appears exactly once, as it stood
at some moment; one scheduled or removed meanwhile may or may not appear.
With no filter it also has each queue's pause, settings and history, but no secret of a webhook.

Examples:

	timerd export timers.jsonl
	timerd export --queue webhooks --state dead > dead.jsonl
	timerd export | timerd import --addr 127.0.0.1:7170`
}

// Run writes the timers and says how many.
func (cmd *Export) Run(ctx context.Context) error {
	filter, err := cmd.parse()
	if err != nil {
		return err
	}
	return cmd.with(ctx, func(c *client.Client) error {
		stats, err := statsOf(ctx, c, cmd.Queue)
		if err != nil {
			return err
		}
		if missing := stats.MissingPartitions; len(missing) > 0 { // a whole queue could be left out
			return fail(exitUnavailable, "no node answers for partitions %s, so an export would be incomplete; try again shortly", numbers(missing))
		}
		if cmd.Queue != "" && len(stats.Queues) == 0 {
			if err := noSuchQueue(cmd.Queue); err != nil {
				return err
			}
		}
		var n int
		err = writeWhole(cmd.File, func(w io.Writer) error {
			n, err = cmd.write(ctx, c, w, stats.Queues, filter)
			return err
		})
		if err != nil {
			return fmt.Errorf("the export is incomplete: %w", err)
		}
		from := countOf(len(stats.Queues), "queue")
		if cmd.Queue != "" {
			from = "queue " + plain(cmd.Queue)
		}
		if cmd.JSON && cmd.File != "-" {
			return writeJSON(os.Stdout, struct {
				Exported int `json:"exported"`
			}{n})
		}
		note("Exported %s from %s", countOf(n, "timer"), from)
		return nil
	})
}

func (cmd *Export) write(ctx context.Context, c *client.Client, w io.Writer, queues []*pb.QueueStats, filter client.Filter) (n int, err error) {
	whole := cmd.Filter == Filter{}
	var total uint64
	for _, q := range queues {
		if whole {
			total += q.Pending + q.Ready + q.InFlight + q.Dead + q.Ended
		}
	}
	bar := startProgress(int64(total), false, cmd.File != "-" || !isTerminal(os.Stdout))
	defer stopProgress(bar)

	out := bufio.NewWriterSize(w, 256<<10)
	enc := jsontext.NewEncoder(out)
	if err := json.MarshalEncode(enc, spelling.Mark{Export: spelling.ExportBegin}); err != nil {
		return n, err
	}
	if err := out.Flush(); err != nil { // so that an import at the end of a pipe knows of any failure from here on
		return n, err
	}
	l := new(spelling.Timer)
	for _, q := range queues {
		// It comes first, so that an import pauses or limits the queue before anything in it can fire.
		if line := (spelling.QueueLine{Queue: q.Queue, Paused: q.Paused, Settings: spelling.SettingsOf(q.Settings)}); whole && line != (spelling.QueueLine{Queue: q.Queue}) {
			if err := json.MarshalEncode(enc, line); err != nil {
				return n, err
			}
		}
		filters := []*pb.Filter{filterProto(filter)}
		if whole && q.Ended > 0 {
			filters = append(filters, &pb.Filter{State: pb.State_STATE_ENDED})
		}
		for _, filter := range filters {
			for t, err := range c.API().List(ctx, &pb.ListRequest{Queue: q.Queue, Filter: filter}) {
				if err != nil {
					return n, err
				}
				t.Generation = 0 // never reused, so an import cannot keep it
				*l = spelling.TimerOf(t)
				if err := json.MarshalEncode(enc, l); err != nil {
					return n, err
				}
				n++
				bar.Increment()
			}
		}
	}
	return n, cmp.Or(json.MarshalEncode(enc, spelling.Mark{Export: spelling.ExportEnd}), out.Flush())
}

// writeWhole lets write fill a file that takes path's place only if all went well,
// so that a failed export never replaces a good one.
func writeWhole(path string, write func(io.Writer) error) error {
	if path == "-" {
		return write(os.Stdout)
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() { // a pipe, device or link is written through
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		return cmp.Or(write(f), f.Close())
	}
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err := cmp.Or(write(f), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
