package cli

import (
	"bufio"
	"cmp"
	"context"
	"iter"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/go-json-experiment/json"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

// List is the command that shows a queue's timers.
type List struct {
	Filter
	Limit    *uint `placeholder:"N" help:"Show at most this many; 0 shows all (default 100, or all with --json)."`
	Unsorted bool  `help:"Show them in no set order. With --json, they then come at once."`
	InQueue
}

// Help adds examples to --help.
func (*List) Help() string {
	return `The soonest come first. Listing consumes nothing.

Examples:

	timerd list --limit 10
	timerd list --queue webhooks --state dead
	timerd list --state ended --prefix order-77
	timerd list --prefix order- --due-before 1h --json`
}

// maxSortedByServer is the longest listing that the server is asked to sort. It looks at the
// whole queue for each page, so beyond a few pages it is quicker to read the queue once and sort here.
const maxSortedByServer = 10_000

const (
	noLimit = math.MaxInt / 4
	// maxSortedHere bounds the memory of a listing with no limit, as a queue can be larger than any memory.
	maxSortedHere = 500_000
)

// Run prints the timers.
func (cmd *List) Run(ctx context.Context) error {
	filter, err := cmd.parse()
	if err != nil {
		return err
	}
	limit := noLimit
	if cmd.Limit != nil && *cmd.Limit > 0 {
		limit = int(min(*cmd.Limit, uint(limit)))
	} else if cmd.Limit == nil && !cmd.JSON {
		limit = 100
	}
	req := &pb.ListRequest{
		Queue: cmd.Queue, Filter: filterProto(filter), PageSize: uint32(min(limit+1, pb.MaxPageSize)),
		ByDeadline: !cmd.Unsorted && limit <= maxSortedByServer,
	}
	sortHere := !cmd.Unsorted && !req.ByDeadline
	return cmd.with(ctx, func(c *client.Client) error {
		if err := refusePattern(ctx, c, cmd.Queue); err != nil {
			return err
		}
		timers := c.API().List(ctx, req)
		switch {
		case cmd.JSON:
			return printLines(first(timers, limit, sortHere, jsonLine))
		case filter.State == client.Ended:
			return cmd.table(endedHeading, first(timers, limit+1, sortHere, endedRow), limit)
		}
		return cmd.table(liveHeading, first(timers, limit+1, sortHere, liveRow), limit)
	})
}

// first yields what show makes of the first n timers: as they come, or of the soonest if it is to sort them.
// While sorting it keeps only what show returns, for at most 2n. With no limit, it gives up sorting very many.
func first[T any](timers iter.Seq2[*pb.Timer, error], n int, sort bool, show func(*pb.Timer) (T, error)) iter.Seq2[T, error] {
	type entry struct {
		deadlineMs int64
		id         string
		shown      T
	}
	soonest := func(entries []entry) []entry {
		slices.SortFunc(entries, func(a, b entry) int {
			return cmp.Or(cmp.Compare(a.deadlineMs, b.deadlineMs), strings.Compare(a.id, b.id))
		})
		return entries[:min(len(entries), n)]
	}
	return func(yield func(T, error) bool) {
		var kept []entry
		yielded := 0
		for t, err := range timers {
			var shown T
			if err == nil {
				shown, err = show(t)
			}
			if err == nil && n >= noLimit && len(kept) == maxSortedHere {
				note("Over %s timers match, so they are in no set order. Give --limit for the soonest.", humanize.Comma(maxSortedHere))
				for _, e := range kept {
					if !yield(e.shown, nil) {
						return
					}
				}
				sort, kept = false, nil
			}
			if err != nil || !sort {
				if yielded++; !yield(shown, err) || err != nil || yielded == n {
					return
				}
			} else if kept = append(kept, entry{t.DeadlineMs, t.Id, shown}); len(kept) == 2*n {
				kept = soonest(kept)
			}
		}
		for _, e := range soonest(kept) {
			if !yield(e.shown, nil) {
				return
			}
		}
	}
}

func jsonLine(t *pb.Timer) ([]byte, error) { return json.Marshal(spelling.TimerOf(t)) }

func printLines(lines iter.Seq2[[]byte, error]) error {
	out := bufio.NewWriterSize(os.Stdout, 64<<10)
	for line, err := range lines {
		if err == nil {
			_, _ = out.Write(line) // the next write reports any error
			err = out.WriteByte('\n')
		}
		if err != nil {
			return cmp.Or(out.Flush(), err)
		}
	}
	return out.Flush()
}

var liveHeading = []string{"ID", "STATE", "DEADLINE", "DUE", "REPEATS", "PRIORITY", "FAILED", "TICKS GIVEN UP", "LAST ERROR", "PAYLOAD"}

func liveRow(t *pb.Timer) ([]string, error) {
	due := time.UnixMilli(t.DeadlineMs)
	return []string{
		plain(t.Id), stateOf(t), timetext.Local(due), timetext.Relative(due), repeats(t.Options),
		spelling.Name(t.Options.GetPriority()), ifSet(t.FailedAttempts), ifSet(t.TicksGivenUp), brief(t.LastError), brief(string(t.Payload)),
	}, nil
}

var endedHeading = []string{"ID", "HOW", "ENDED", "BY", "WAS DUE"}

func endedRow(t *pb.Timer) ([]string, error) {
	due := ""
	if t.TickMs != 0 {
		due = timetext.Local(time.UnixMilli(t.TickMs))
	}
	return []string{plain(t.Id), endingOf(t), describe(t.EndedMs), plain(t.EndedBy), due}, nil
}

// table prints up to limit rows. One beyond that means that there are more.
func (cmd *List) table(heading []string, found iter.Seq2[[]string, error], limit int) error {
	rows := [][]string{heading}
	for row, err := range found {
		if err != nil {
			return err
		}
		rows = append(rows, row)
	}
	switch {
	case len(rows) > 1+limit:
		defer note("There are more. Narrow with --prefix, --state or --due-before, or use --limit 0.")
	case len(rows) > 1:
	case slices.Equal(heading, endedHeading):
		note("No matching ended timers in queue %s; a queue remembers them after 'timerd configure --keep-ended 7d'.", plain(cmd.Queue))
		return nil
	case cmd.Filter != (Filter{}):
		note("No matching timers in queue %s; 'timerd stats' shows every queue.", plain(cmd.Queue))
		return nil
	default:
		note("No timers in queue %s; 'timerd stats' shows every queue.", plain(cmd.Queue))
		return nil
	}
	return printTable(rows[:min(len(rows), 1+limit)])
}
