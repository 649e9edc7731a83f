package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/core/calendar"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

// maxShown is how many bad lines are named.
const maxShown = 20

// Import is the command that reads timers from a file.
type Import struct {
	File          string            `arg:"" optional:"" default:"-" predictor:"file" help:"What to read (default: standard input)."`
	Queue         string            `short:"q" default:"default" help:"The queue for timers that name none."`
	Column        map[string]string `mapsep:"none" placeholder:"FIELD=NAME" help:"Read a field from the column with this name. Repeat it for each."`
	IgnoreUnknown bool              `help:"Leave out the columns that timerd does not know."`
	TimeZone      string            `placeholder:"ZONE" help:"IANA zone for times and calendars that give none (default: local for times, UTC for crons)."`
	DateOrder     string            `enum:",dmy,mdy" default:"" placeholder:"ORDER" help:"How to read a date such as 03/04/2030: dmy or mdy."`
	IfExists      string            `enum:"keep,fail,replace,update,once" default:"keep" help:"If an id is taken: keep, fail, replace, update or once."`
	DryRun        bool              `help:"Check the file and show how it is read, without a server."`
	Common
}

// Help adds examples to --help.
func (*Import) Help() string {
	return `Takes the output of 'timerd export', CSV or TSV with a header, a JSON array, or JSON Lines:

	{"id": "order-42", "in": "30m", "payload": "hello"}
	{"id": "launch", "at": "2027-03-01 09:00", "queue": "mail"}

Fields are id, queue, in, at, at_ms, payload, payload_base64, headers, if_exists, every, every_days,
every_months, cron, time_zone, not_before, until, max_ticks, jitter, priority, max_attempts, max_delay and grace.
By default a timer or setting that already exists is left alone, so it is safe to run again.
Bad lines are named by number, and the rest are imported.

Examples:

	timerd import timers.jsonl
	timerd import orders.csv --column id=order_no --column at=expires --ignore-unknown --dry-run`
}

// A tally is the result of an import.
type tally struct {
	Imported    int  `json:"imported"`
	Existed     int  `json:"existed"`
	Failed      int  `json:"failed"`
	Idle        int  `json:"dead_or_stopped,omitzero"` // of those that existed
	NoTick      int  `json:"no_tick_left,omitzero"`    // of those imported
	WebhooksOff int  `json:"webhooks_off,omitzero"`
	DryRun      bool `json:"dry_run,omitzero"`

	ifExists pb.IfExists
	settings map[string]*pb.QueueSettings // that the queues have, once a line has needed them
	shown    []badLine
	named    int // bad lines that shown or a notice accounts for
	notices  []string
}

// Run imports the timers and says what became of them.
func (cmd *Import) Run(ctx context.Context) error {
	p, err := cmd.newParser()
	if err != nil {
		return Usage(err)
	}
	in, err := openInput(cmd.File)
	if err != nil {
		return Usage(err)
	}
	defer in.Close()
	t := tally{ifExists: p.ifExists, DryRun: cmd.DryRun}
	load := func(apply func(*batch) error) error {
		var size int64
		if info, err := in.Stat(); err == nil && info.Mode().IsRegular() {
			size = info.Size()
		}
		if isTerminal(in) {
			note("Reading timers from the terminal, one JSON object per line. Ctrl-D ends.")
		}
		bar := startProgress(size, true, !isTerminal(in))
		err := t.load(ctx, p, bar.NewProxyReader(in), apply)
		stopProgress(bar)
		return cmd.report(&t, err)
	}
	if cmd.DryRun {
		return load(t.check)
	}
	return cmd.with(ctx, func(c *client.Client) error {
		return load(func(b *batch) error { return t.send(ctx, c, b) })
	})
}

func (cmd *Import) newParser() (p *parser, err error) {
	p = &parser{cmd: cmd, times: timetext.Reader{Zone: time.Local, Order: timetext.DateOrder(cmd.DateOrder)}}
	if p.ifExists, err = spelling.ParseIfExists(cmp.Or(cmd.IfExists, "keep")); err != nil {
		return nil, err
	}
	if p.columns, err = spelling.NewColumns(cmd.Column); err != nil {
		return nil, fmt.Errorf("--column: %w", err)
	}
	if cmd.TimeZone != "" {
		p.times.Zone, err = calendar.LoadZone(cmd.TimeZone)
	}
	return p, err
}

// load applies each batch while the next is parsed.
func (t *tally) load(ctx context.Context, p *parser, in io.Reader, apply func(*batch) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	batches := make(chan *batch, 1)
	var readErr error
	go func() { // not waited for after a failure: it may be blocked on standard input
		defer close(batches)
		readErr = p.read(ctx, in, batches)
	}()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case b, ok := <-batches:
			if !ok {
				return readErr
			}
			err := apply(b)
			t.addRemarks(b)
			if err != nil {
				return fmt.Errorf("the import stopped early: %w", err)
			}
		}
	}
}

func (t *tally) addRemarks(b *batch) {
	slices.SortFunc(b.bad, func(x, y badLine) int { return x.place.Number - y.place.Number })
	t.Failed += len(b.bad) + b.withUnknown
	shown := b.bad[:min(len(b.bad), maxShown-len(t.shown))]
	t.shown, t.named = append(t.shown, shown...), t.named+len(shown)+b.withUnknown
	t.notices = append(t.notices, b.notices...)
}

// send applies b. Its error is one that later lines would meet too.
func (t *tally) send(ctx context.Context, c *client.Client, b *batch) error {
	if err := t.sendQueues(ctx, c, b); err != nil {
		return err
	}
	results, err := c.API().Restore(ctx, b.restores)
	if err := t.count(b, b.restorePlaces, true, results, err); err != nil {
		return err
	}
	results, err = c.API().ScheduleMany(ctx, b.schedules)
	for _, r := range results {
		if r.State == client.Ended && r.Outcome == client.NotFound {
			t.NoTick++
		}
	}
	return t.count(b, b.schedulePlaces, false, results, err)
}

func (t *tally) count(b *batch, places []place, restores bool, results []client.Result, bulkErr error) (fatal error) {
	for i, r := range results {
		switch err := itemError(bulkErr, i); {
		case err == nil && r.Outcome == client.NotFound:
			t.Imported++
		case err == nil && restores && t.ifExists == pb.IfExists_IF_EXISTS_UNSPECIFIED: // that is "fail", but a restore always keeps
			b.bad = append(b.bad, badLine{places[i], client.ErrAlreadyExists})
		case err == nil:
			t.Existed++
			if r.State == client.Dead || r.Stopped {
				t.Idle++
			}
		case errors.Is(err, client.ErrInvalid), errors.Is(err, client.ErrTooLarge), errors.Is(err, client.ErrAlreadyExists):
			b.bad = append(b.bad, badLine{places[i], err})
		case fatal == nil:
			fatal = fmt.Errorf("%v: %w", places[i], err)
		}
	}
	return fatal
}

// check is send for a dry run. It shows the first few timers as they were understood.
func (t *tally) check(b *batch) error {
	const examples = 3
	accept := func(at place, queue, id string, due func() string) {
		if t.Imported++; t.Imported <= examples {
			b.notice("%v is %s in queue %s, %s", at, plain(id), plain(queue), due())
		}
	}
	for i, r := range b.restores {
		accept(b.restorePlaces[i], r.Queue, r.Id, func() string { return "due " + describe(r.DeadlineMs) })
	}
	for i, s := range b.schedules {
		if o := s.Options; o.GetCron() != "" {
			if err := calendar.Check(o.Cron, cmp.Or(o.TimeZone, "UTC")); err != nil {
				b.bad = append(b.bad, badLine{b.schedulePlaces[i], err})
				continue
			}
		}
		accept(b.schedulePlaces[i], s.Queue, s.Id, func() string {
			switch {
			case s.AtMs != 0:
				return "due " + describe(s.AtMs)
			case s.DelayMs != nil:
				return "due in " + spelling.DurationOf(max(*s.DelayMs, 0)).String()
			}
			return "repeating " + repeats(s.Options)
		})
	}
	return nil
}

// report prints the result of an import that ended with err.
func (cmd *Import) report(t *tally, err error) error {
	for _, notice := range t.notices {
		note("%s", notice)
	}
	for _, bad := range t.shown {
		note("%v: %s", bad.place, explain(bad.err))
	}
	if t.Failed > t.named {
		note("... and %s more", count(t.Failed-t.named))
	}
	summary := "Imported " + countOf(t.Imported, "timer")
	if cmd.DryRun {
		summary = "Would import " + countOf(t.Imported, "timer")
	}
	if t.NoTick > 0 {
		summary += fmt.Sprintf(" (%s with no tick left)", count(t.NoTick))
	}
	if t.Existed > 0 {
		what := map[string]string{"replace": "replaced", "update": "updated"}[cmd.IfExists]
		summary += fmt.Sprintf("; %s %s", count(t.Existed), cmp.Or(what, "already existed"))
	}
	if t.Idle > 0 {
		summary += fmt.Sprintf(" (%s dead or stopped)", count(t.Idle))
	}
	printErr := cmd.print(t, "%s", summary)
	if err == nil && t.Failed > 0 {
		return fail(exitFailed, "%s not imported; fix and run again", countOf(t.Failed, "bad line"))
	}
	return cmp.Or(err, printErr)
}
