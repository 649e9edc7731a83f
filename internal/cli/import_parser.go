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

	"github.com/timerd/timerd/client"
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
	pauses                        []string
	schedules                     []client.Schedule
	restores                      []client.Timer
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
	ifExists client.IfExists

	batch        *batch
	openExports  int      // begun and not ended
	unknown      []string // fields that have been named
	sawLocalTime bool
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
		if p.add(r); p.batch.lines < batchLines && p.batch.size < batchBytes {
			return nil
		}
		return flush()
	}}
	err := file.Read(in)
	if err == nil && p.openExports > 0 {
		err = errIncomplete
	}
	return cmp.Or(flush(), err)
}

func (p *parser) notice(format string, args ...any) {
	p.batch.notices = append(p.batch.notices, fmt.Sprintf(format, args...))
}

func (p *parser) header(line int, unknown []string) error {
	if line > 1 {
		p.notice("The header is line %d; what is above it was not read.", line)
	}
	if len(unknown) > 0 && !p.cmd.IgnoreUnknown {
		return fail(exitUsage, "unknown columns %.40q; %s", unknown, unknownRemedy)
	}
	return nil
}

func (p *parser) add(r *timerfile.Record) {
	b := p.batch
	b.lines++
	b.size += len(r.ID) + len(r.Queue) + len(r.Text) + len(r.Binary) + len(r.Cron) + len(r.TimeZone) + len(r.LastError)
	if len(r.Unknown) > 0 && !p.cmd.IgnoreUnknown {
		b.withUnknown++
		for _, name := range r.Unknown {
			if len(p.unknown) < maxShown && !slices.Contains(p.unknown, name) {
				p.unknown = append(p.unknown, name)
				p.notice("%v: unknown field %.40q, so no timer that has it is imported; %s", r.Place, name, unknownRemedy)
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
	b := p.batch
	l.Queue = cmp.Or(l.Queue, p.cmd.Queue)
	switch overwrites := p.ifExists == client.Replace || p.ifExists == client.Update; {
	case l.ID != "" && (l.Paused || l.Export != ""):
		return errors.New("paused and export go on a line with no id")
	case l.Export == spelling.ExportBegin:
		p.openExports++
	case l.Export == spelling.ExportEnd:
		p.openExports = max(p.openExports-1, 0)
	case l.Paused:
		b.pauses = append(b.pauses, l.Queue)
	case l.ID == "":
		return errors.New("it has no id")
	case l.Deadline == "" && (l.State != "" || l.WallClock || l.HasHistory()):
		return errors.New("state, wall_clock and failures are restored only with a deadline; to leave a column out, give --column state=")
	case l.Deadline != "" && !overwrites:
		t, err := l.Restore(p.times)
		if err != nil {
			return err
		}
		p.noteLocalTime(t.Deadline, at)
		b.restores, b.restorePlaces = append(b.restores, t), append(b.restorePlaces, at)
	case l.HasHistory():
		return fmt.Errorf("--if-exists %s would lose its state and failures; stop the timer, and import with keep", strings.ToLower(p.cmd.IfExists))
	default:
		if l.Cron != "" && l.Deadline == "" { // an exported cron with no zone is in UTC
			l.TimeZone = cmp.Or(l.TimeZone, p.cmd.TimeZone)
		}
		s, err := l.Schedule(p.times)
		if err != nil {
			return err
		}
		p.noteLocalTime(s.At, at)
		s.IfExists = p.ifExists
		b.schedules, b.schedulePlaces = append(b.schedules, s), append(b.schedulePlaces, at)
	}
	return nil
}

// noteLocalTime warns, once, that the same file means something else on another machine.
func (p *parser) noteLocalTime(due time.Time, at place) {
	if !p.sawLocalTime && due.Location() == time.Local {
		p.sawLocalTime = true
		p.notice("Times with no offset or time zone were read as local: %v is due %s", at, timetext.Local(due))
	}
}
