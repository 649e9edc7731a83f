package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/core/calendar"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

// Get is the command that shows one timer.
type Get struct {
	ID string `arg:"" help:"The timer to show."`
	InQueue
}

// Help adds examples to --help.
func (*Get) Help() string {
	return `In a queue that keeps history, it also shows when and how a timer ended, and who ended it.

Examples:

	timerd get order-42
	timerd get report --queue cron --json`
}

// Run prints the timer.
func (cmd *Get) Run(ctx context.Context) error {
	return cmd.with(ctx, func(c *client.Client) error {
		got, err := c.API().Get(ctx, &pb.GetRequest{Queue: cmd.Queue, Id: cmd.ID})
		switch {
		case errors.Is(err, client.ErrNotFound):
			return cmd.notFound(cmd.ID)
		case err != nil:
			return err
		case cmd.JSON:
			t := spelling.TimerOf(got.Timer)
			t.NextTicks = spelling.Stamps(got.NextTicksMs)
			return writeJSON(os.Stdout, t)
		case got.Timer.State == pb.State_STATE_ENDED:
			return printFields(endedFields(got.Timer))
		}
		return printFields(liveFields(got.Timer, got.NextTicksMs))
	})
}

func liveFields(t *pb.Timer, nextTicksMs []int64) [][]string {
	o := cmp.Or(t.Options, new(pb.Options))
	rows := [][]string{
		{"ID", plain(t.Id)},
		{"Queue", plain(t.Queue)},
		{"State", stateOf(t)},
		{"Deadline", describe(t.DeadlineMs)},
		{"Tick", describe(t.TickMs)},
		{"Generation", fmt.Sprint(t.Generation)},
		{"Repeats", repeats(o)},
		{"Not before", describe(o.NotBeforeMs)},
		{"Until", describe(o.UntilMs)},
		{"Max ticks", ifSet(o.MaxTicks)},
		{"Jitter", ifSet(spelling.DurationOf(o.JitterMs))},
	}
	for i, tick := range ticksIn(o, nextTicksMs) {
		rows = append(rows, []string{map[int]string{0: "Next ticks"}[i], tick})
	}
	rows = append(rows, [][]string{
		{"Ticks so far", ifSet(t.Ticks)},
		{"Last success", describe(t.LastSuccessMs)},
		{"Priority", spelling.Name(o.Priority)},
		{"Max attempts", ifSet(o.MaxAttempts)},
		{"Max delay", ifSet(spelling.DurationOf(o.MaxDelayMs))},
		{"Grace", ifSet(spelling.DurationOf(o.GraceMs))},
		{"Failed attempts", ifSet(t.FailedAttempts)},
		{"Last error", plain(t.LastError)},
		{"Last failed", describe(t.LastFailedMs)},
		{"Ticks given up", ifSet(t.TicksGivenUp)},
	}...)
	for _, header := range pairs(t.Headers) {
		rows = append(rows, []string{"Header", header})
	}
	return append(rows, []string{"Payload", plain(string(t.Payload))})
}

func endedFields(t *pb.Timer) [][]string {
	return [][]string{
		{"ID", plain(t.Id)},
		{"Queue", plain(t.Queue)},
		{"State", "ended"},
		{"How", endingOf(t)},
		{"Ended", describe(t.EndedMs)},
		{"Ended by", plain(t.EndedBy)},
		{"Was due", describe(t.TickMs)},
		{"Ticks", ifSet(t.Ticks)},
		{"Last success", describe(t.LastSuccessMs)},
		{"Generation", fmt.Sprint(t.Generation)},
		{"Kept until", describe(t.DeadlineMs)},
	}
}

func stateOf(t *pb.Timer) string {
	state := spelling.Name(t.State)
	if t.Stopped {
		state += ", stopped"
	}
	if t.ExtraRun {
		state += ", extra run"
	}
	return state
}

func endingOf(t *pb.Timer) string {
	switch {
	case t.Ending == pb.Ending_ENDING_ACKED:
		return "fired and acked"
	case t.Sent:
		return spelling.Name(t.Ending) + " after it fired"
	}
	return spelling.Name(t.Ending) + " before it fired"
}

// describe writes Unix milliseconds for people, or nothing for zero.
func describe(unixMs int64) string {
	if unixMs == 0 {
		return ""
	}
	return timetext.Describe(time.UnixMilli(unixMs))
}

// ticksIn writes ticks on the clocks of the timer's zone, if it names one, since that is where they are regular.
func ticksIn(o *pb.Options, ticksMs []int64) (ticks []string) {
	zone, err := calendar.LoadZone(o.GetTimeZone())
	if err != nil || o.GetTimeZone() == "" {
		zone = time.Local
	}
	for _, ms := range ticksMs {
		ticks = append(ticks, time.UnixMilli(ms).In(zone).Format("Mon 2006-01-02 15:04:05.999 MST"))
	}
	return ticks
}

func ifSet[T comparable](value T) string {
	var zero T
	if value == zero {
		return ""
	}
	return fmt.Sprint(value)
}

func repeats(o *pb.Options) string {
	var period string
	switch {
	case o.GetEveryMs() != 0:
		return "every " + spelling.DurationOf(o.EveryMs).String()
	case o.GetEveryDays() != 0:
		period = "every " + strings.TrimPrefix(countOf(uint64(o.EveryDays), "day"), "1 ")
	case o.GetEveryMonths() != 0:
		period = "every " + strings.TrimPrefix(countOf(uint64(o.EveryMonths), "month"), "1 ")
	case o.GetCron() != "":
		period = o.Cron
	default:
		return ""
	}
	return plain(period + " (" + cmp.Or(o.TimeZone, "UTC") + ")") // people expect their own zone, so say which
}
