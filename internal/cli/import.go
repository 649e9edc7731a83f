package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/timerd/timerd/client"
)

const (
	// A batch is sent while the next is parsed, so memory is a few of these.
	batchLines = 8000
	batchBytes = 4 << 20
	// maxLine fits the largest request with every byte escaped as \u0000.
	maxLine = 32 << 20
	// maxShown is how many bad lines are named.
	maxShown = 20
)

// Import is the command that reads timers from JSON Lines.
type Import struct {
	File  string `arg:"" optional:"" default:"-" predictor:"file" help:"What to read (default: standard input)."`
	Queue string `short:"q" default:"default" help:"The queue for lines that name none."`
	Common
}

// Help adds examples to --help.
func (*Import) Help() string {
	return `Takes the lines of 'timerd export', and lines written by hand:

	{"id": "order-42", "in": "30m", "payload": "hello"}
	{"id": "launch", "at": "2027-03-01 09:00", "queue": "mail"}

Fields are id, queue, in, at, at_ms, payload, payload_base64, every, cron, time_zone, priority,
max_attempts, max_delay and grace. A timer that already exists is left alone, so it is safe to run again.
Bad lines are named by number, and the rest are imported.

Examples:

	timerd import timers.jsonl
	timerd import --queue orders < orders.jsonl`
}

// A batch is some lines of the input, sorted by what they ask for.
type batch struct {
	pauses                      []string
	schedules                   []client.Schedule
	restores                    []client.Timer
	scheduleLines, restoreLines []int
	bad                         []badLine
	lines, size                 int
	localTime                   string // how its first time with no zone was understood
}

type badLine struct {
	number int
	err    error
}

// A tally is the result of an import.
type tally struct {
	Imported  int `json:"imported"`
	Existed   int `json:"existed"`
	Failed    int `json:"failed"`
	shown     []badLine
	localTime string
}

// Run imports the lines and says what became of them.
func (cmd *Import) Run(ctx context.Context) error {
	in, err := openInput(cmd.File)
	if err != nil {
		return Usage(err)
	}
	defer in.Close()
	var size int64
	if info, err := in.Stat(); err == nil && info.Mode().IsRegular() {
		size = info.Size()
	}
	return cmd.with(ctx, func(c *client.Client) error {
		if isTerminal(in) {
			note("Reading timers from the terminal, one JSON object per line. Ctrl-D ends.")
		}
		var t tally
		bar := startProgress(size, true, !isTerminal(in))
		err := cmd.load(ctx, c, bar.NewProxyReader(in), &t)
		stopProgress(bar)

		if t.localTime != "" { // the same file means something else on another machine
			note("Times with no offset or time_zone were read as local: %s", t.localTime)
		}
		for _, bad := range t.shown {
			note("line %d: %v", bad.number, bad.err)
		}
		if t.Failed > len(t.shown) {
			note("... and %s more", count(t.Failed-len(t.shown)))
		}
		summary := "Imported " + countOf(t.Imported, "timer")
		if t.Existed > 0 {
			summary += fmt.Sprintf("; %s already existed", count(t.Existed))
		}
		switch printErr := cmd.print(t, "%s", summary); {
		case err != nil:
			return fmt.Errorf("the import stopped early, and is safe to run again: %w", err)
		case t.Failed > 0:
			return fail(exitFailed, "%s not imported; fix and run again", countOf(t.Failed, "bad line"))
		default:
			return printErr
		}
	})
}

func (cmd *Import) load(ctx context.Context, c *client.Client, in io.Reader, t *tally) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	batches := make(chan *batch, 1)
	var readErr error
	go func() { // not waited for after a failure: it may be blocked on standard input
		defer close(batches)
		readErr = cmd.read(ctx, in, batches)
	}()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case b, ok := <-batches:
			if !ok {
				return readErr
			}
			if err := t.apply(ctx, c, b); err != nil {
				return err
			}
		}
	}
}

func (cmd *Import) read(ctx context.Context, in io.Reader, batches chan<- *batch) error {
	lines := bufio.NewScanner(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(make([]byte, 256<<10), maxLine)
	number, l := 0, new(line)
	for more := true; more; {
		b := new(batch)
		for b.lines < batchLines && b.size < batchBytes {
			if more = lines.Scan(); !more {
				break
			}
			number++
			src := bytes.TrimSpace(lines.Bytes())
			if len(src) == 0 {
				continue
			}
			b.lines, b.size = b.lines+1, b.size+len(src)
			*l = line{}
			err := l.parse(src)
			if err == nil {
				l.Queue = cmp.Or(l.Queue, cmd.Queue)
				err = b.add(l, number)
			}
			if err != nil {
				b.bad = append(b.bad, badLine{number, err})
			}
		}
		select {
		case batches <- b:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is over %d bytes; give each timer a line of its own", number+1, maxLine)
	}
	return lines.Err()
}

func (b *batch) add(l *line, number int) error {
	switch {
	case l.Paused && l.ID != "":
		return errors.New("paused applies to a queue, so it goes on a line with no id")
	case l.Paused:
		b.pauses = append(b.pauses, l.Queue)
	case l.ID == "":
		return errors.New("it has no id")
	case l.Deadline != "":
		t, err := l.timer()
		if err != nil {
			return err
		}
		b.restores, b.restoreLines = append(b.restores, t), append(b.restoreLines, number)
	default:
		s, err := l.schedule()
		if err != nil {
			return err
		}
		if b.localTime == "" && l.At != "" && l.TimeZone == "" && s.At.Location() == time.Local {
			b.localTime = fmt.Sprintf("line %d is due %s", number, local(s.At))
		}
		s.IfExists = client.Keep
		b.schedules, b.scheduleLines = append(b.schedules, s), append(b.scheduleLines, number)
	}
	return nil
}

// apply sends b. Its error is one that later lines would meet too.
func (t *tally) apply(ctx context.Context, c *client.Client, b *batch) error {
	for _, queue := range b.pauses {
		if err := c.Pause(ctx, queue); err != nil {
			return fmt.Errorf("pausing queue %q: %w", queue, err)
		}
	}
	results, err := c.Restore(ctx, b.restores)
	if err = t.count(b, b.restoreLines, results, err); err == nil {
		results, err = c.ScheduleMany(ctx, b.schedules)
		err = t.count(b, b.scheduleLines, results, err)
	}
	slices.SortFunc(b.bad, func(x, y badLine) int { return x.number - y.number })
	t.localTime = cmp.Or(t.localTime, b.localTime)
	t.Failed += len(b.bad)
	t.shown = append(t.shown, b.bad[:min(len(b.bad), maxShown-len(t.shown))]...)
	return err
}

func (t *tally) count(b *batch, numbers []int, results []client.Result, bulkErr error) (fatal error) {
	for i, r := range results {
		switch err := itemError(bulkErr, i); {
		case err == nil && r.Outcome == client.NotFound:
			t.Imported++
		case err == nil:
			t.Existed++
		case errors.Is(err, client.ErrInvalid), errors.Is(err, client.ErrTooLarge):
			b.bad = append(b.bad, badLine{numbers[i], err})
		case fatal == nil:
			fatal = fmt.Errorf("line %d: %w", numbers[i], err)
		}
	}
	return fatal
}
