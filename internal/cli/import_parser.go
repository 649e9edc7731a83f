package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timerfile"
	"github.com/timerd/timerd/internal/timetext"
)

// A batch is sent while the next is parsed, so an import's memory is a few of these.
const (
	batchLines = 8000
	batchBytes = 4 << 20
)

const unknownRemedy = "name the field with --column FIELD=NAME, or add --ignore-unknown; 'timerd import --help' lists the fields"

var errIncomplete = errors.New("the export is incomplete: its last line is missing, so the file was cut short. The timers in it were read")

type place = timerfile.Place

// A batch is some lines of the input, sorted by what they ask for.
type batch struct {
	queues                        []queueLine
	schedules                     []*pb.ScheduleRequest
	restores                      []*pb.Timer
	schedulePlaces, restorePlaces []place
	bad                           []badLine
	withUnknown                   int // lines left out for unknown fields, which notices name
	notices                       []string
	lines, size                   int
}

type badLine struct {
	place place
	err   error
}

// A parser turns a file into batches.
type parser struct {
	cmd      *Import
	columns  spelling.Columns
	times    timetext.Reader
	ifExists pb.IfExists

	batch        *batch
	openExports  int      // begun and not ended
	unknown      []string // fields that have been named
	sawLocalTime bool
	fatal        error // ends the reading
}

func (p *parser) read(ctx context.Context, in io.Reader, batches chan<- *batch) error {
	p.batch = new(batch)
	flush := func() error {
		select {
		case batches <- p.batch:
			p.batch = new(batch)
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	file := timerfile.Reader{Columns: p.columns, Header: p.header, Record: func(r *timerfile.Record) error {
		if p.add(r); p.fatal != nil || p.batch.lines < batchLines && p.batch.size < batchBytes {
			return p.fatal
		}
		return flush()
	}}
	err := file.Read(in)
	if err == nil && p.openExports > 0 {
		err = errIncomplete
	}
	return cmp.Or(flush(), err)
}

func (b *batch) notice(format string, args ...any) {
	b.notices = append(b.notices, fmt.Sprintf(format, args...))
}

func (p *parser) header(line int, unknown []string) error {
	if line > 1 {
		p.batch.notice("The header is line %d; what is above it was not read.", line)
	}
	if len(unknown) > 0 && !p.cmd.IgnoreUnknown {
		return fail(exitUsage, "unknown columns %.40q; %s", unknown, unknownRemedy)
	}
	return nil
}

func (p *parser) add(r *timerfile.Record) {
	b := p.batch
	b.lines++
	b.size += len(r.ID) + len(r.Queue) + len(r.Text) + len(r.Binary) + len(r.Cron) + len(r.TimeZone) + len(r.LastError) + len(r.Settings)
	for name, value := range r.Headers {
		b.size += len(name) + len(value)
	}
	if len(r.Unknown) > 0 && !p.cmd.IgnoreUnknown {
		b.withUnknown++
		for _, name := range r.Unknown {
			if len(p.unknown) < maxShown && !slices.Contains(p.unknown, name) {
				p.unknown = append(p.unknown, name)
				p.batch.notice("%v: unknown field %.40q, so no timer that has it is imported; %s", r.Place, name, unknownRemedy)
			}
		}
		return
	}
	err := r.Err
	if err == nil {
		err = p.addLine(&r.Line, r.Place)
	}
	if err != nil {
		b.bad = append(b.bad, badLine{r.Place, err})
	}
}

func (p *parser) addLine(l *spelling.Line, at place) error {
	l.Queue = cmp.Or(l.Queue, p.cmd.Queue)
	switch ofQueue := l.Paused || l.Settings != ""; {
	case l.ID != "" && (ofQueue || l.Export != ""):
		return errors.New("paused, settings and export go on a line with no id")
	case l.ID != "":
		return p.addTimer(&l.Timer, at)
	case l.Export == spelling.ExportBegin:
		p.openExports++
	case l.Export == spelling.ExportEnd:
		p.openExports = max(p.openExports-1, 0)
	case ofQueue:
		change, err := spelling.ParseSettings([]byte(cmp.Or(l.Settings, "{}")))
		if err != nil {
			p.fatal = fmt.Errorf("%v: %w; the import stopped here, since the queue's timers would fire without their settings", at, err)
			return nil
		}
		change.Queue = l.Queue
		p.batch.queues = append(p.batch.queues, queueLine{at, l.Paused, change})
	default:
		return errors.New("it has no id")
	}
	return nil
}

func (p *parser) addTimer(t *spelling.Timer, at place) (err error) {
	b, ifExists := p.batch, p.ifExists
	if t.IfExists != "" {
		if ifExists, err = spelling.ParseIfExists(t.IfExists); err != nil {
			return err
		}
	}
	// A restore takes an ended id as free, which once does not.
	switch restorable := !overwrites(ifExists) && ifExists != pb.IfExists_IF_EXISTS_ONCE; {
	case t.Deadline == "" && (t.State != "" || t.WallClock || t.HasProgress()):
		return errors.New("state, wall_clock and failures are restored only with a deadline; to leave a column out, give --column state=")
	case t.Deadline != "" && restorable:
		restored, err := t.Restore(p.times)
		if err != nil {
			return err
		}
		p.noteLocalTime(t, restored.DeadlineMs, at)
		b.restores, b.restorePlaces = append(b.restores, restored), append(b.restorePlaces, at)
	case t.HasProgress():
		return fmt.Errorf("--if-exists %s would lose its state and failures; stop the timer, and import with keep", spelling.Name(ifExists))
	default:
		if t.ByCalendar() && t.Deadline == "" { // an exported calendar with no zone is in UTC
			t.TimeZone = cmp.Or(t.TimeZone, p.cmd.TimeZone)
		}
		s, err := t.Schedule(p.times)
		if err != nil {
			return err
		}
		p.noteLocalTime(t, s.AtMs, at)
		s.IfExists = ifExists
		b.schedules, b.schedulePlaces = append(b.schedules, s), append(b.schedulePlaces, at)
	}
	return nil
}

// noteLocalTime warns, once, that the same file means something else on another machine.
func (p *parser) noteLocalTime(t *spelling.Timer, dueMs int64, at place) {
	text := cmp.Or(t.At, t.Deadline)
	if p.sawLocalTime || text == "" || t.TimeZone != "" || p.cmd.TimeZone != "" || strings.HasSuffix(text, "Z") {
		return
	}
	if due, _ := p.times.Parse(text); due.Location() == time.Local {
		p.sawLocalTime = true
		p.batch.notice("Times with no offset or time zone were read as local: %v is due %s", at, timetext.Local(time.UnixMilli(dueMs)))
	}
}
