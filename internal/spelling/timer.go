// Package spelling is the one way that timerd writes timers, firings and counts in JSON,
// and reads timers from JSON and from the cells of a table.
//
// Times are RFC 3339 in UTC. Durations have units. Generations are strings, being too large for a
// JSON number in most readers. A new option of timers needs a field in [Options], and a line
// in each of its two conversions; its flag, its column and its JSON follow from the field.
package spelling

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/core/calendar"
	"github.com/timerd/timerd/internal/timetext"
)

// A Timer is what get, list and export write, and what import reads.
type Timer struct {
	Queue      string `json:"queue"`
	ID         string `json:"id"`
	Generation uint64 `json:"generation,omitzero,string"`

	State     string `json:"state,omitzero"`
	Stopped   bool   `json:"stopped,omitzero"`
	Deadline  string `json:"deadline,omitzero"`
	Tick      string `json:"tick,omitzero"`
	WallClock bool   `json:"wall_clock,omitzero"`

	In   *timetext.Duration `json:"in,omitzero"`
	At   string             `json:"at,omitzero"`
	AtMs *int64             `json:"at_ms,omitzero"`

	Payload
	Options

	FailedAttempts uint32 `json:"failed_attempts,omitzero"`
	LastError      string `json:"last_error,omitzero"`
	LastFailed     string `json:"last_failed,omitzero"`
	TicksGivenUp   uint32 `json:"ticks_given_up,omitzero"`
}

// Options are a timer's settings, as flags and in JSON.
type Options struct {
	Every       timetext.Duration `json:"every,omitzero" placeholder:"DURATION" help:"Repeat with this period."`
	Cron        string            `json:"cron,omitzero" placeholder:"EXPR" help:"Repeat on a cron schedule, such as '0 9 * * MON-FRI' or @daily."`
	TimeZone    string            `json:"time_zone,omitzero" placeholder:"ZONE" help:"IANA zone for --cron (default UTC) and --at (default local)."`
	Priority    string            `json:"priority,omitzero" predictor:"priority" placeholder:"LEVEL" help:"Order while consumers are behind: immediate, high, normal, low or idle."`
	MaxAttempts uint32            `json:"max_attempts,omitzero" placeholder:"N" help:"Give up after this many failed attempts (default: never)."`
	MaxDelay    timetext.Duration `json:"max_delay,omitzero" placeholder:"DURATION" help:"However often it is moved or replaced, fire this long after the first call."`
	Grace       timetext.Duration `json:"grace,omitzero" placeholder:"DURATION" help:"Hold it this long after a restart, failover or pause."`
}

func optionsOf(o *client.Options) Options {
	spelled := Options{
		// An early version stored a cron line without checking that all of it was text.
		Cron: strings.ToValidUTF8(o.Cron, "\uFFFD"), TimeZone: o.TimeZone, Every: timetext.Duration(o.Every),
		MaxAttempts: o.MaxAttempts, MaxDelay: timetext.Duration(o.MaxDelay), Grace: timetext.Duration(o.Grace),
	}
	if o.Priority != 0 {
		spelled.Priority = o.Priority.String()
	}
	return spelled
}

func (o *Options) parse() (client.Options, error) {
	priority, err := parseEnum("priority", o.Priority, Priorities)
	parsed := client.Options{
		Priority: priority, Every: time.Duration(o.Every), Cron: o.Cron,
		MaxAttempts: o.MaxAttempts, MaxDelay: time.Duration(o.MaxDelay), Grace: time.Duration(o.Grace),
	}
	if o.Cron != "" { // a server has no other use for a zone
		parsed.TimeZone = o.TimeZone
	}
	return parsed, err
}

// Payload is bytes in JSON: as text if they are text, or else as base64.
type Payload struct {
	Text   string `json:"payload,omitzero"`
	Binary []byte `json:"payload_base64,omitempty"`
}

// PayloadOf spells b.
func PayloadOf(b []byte) Payload {
	if utf8.Valid(b) {
		return Payload{Text: string(b)}
	}
	return Payload{Binary: b}
}

// Bytes returns what p spells.
func (p *Payload) Bytes() ([]byte, error) {
	if len(p.Binary) == 0 {
		return []byte(p.Text), nil
	}
	if p.Text != "" {
		return nil, errors.New("give payload or payload_base64, not both")
	}
	return p.Binary, nil
}

// TimerOf spells t.
func TimerOf(t *client.Timer) Timer {
	return Timer{
		Queue: t.Queue, ID: t.ID, Generation: t.Generation, State: t.State.String(), Stopped: t.Stopped,
		Deadline: timetext.Stamp(t.Deadline), Tick: timetext.Stamp(t.Tick), WallClock: t.WallClock,
		Payload: PayloadOf(t.Payload), Options: optionsOf(&t.Options),
		FailedAttempts: t.FailedAttempts, LastError: t.LastError, LastFailed: timetext.Stamp(t.LastFailed), TicksGivenUp: t.TicksGivenUp,
	}
}

// HasHistory reports whether t says something that only a restore would keep.
func (t *Timer) HasHistory() bool {
	dead := strings.EqualFold(t.State, client.Dead.String())
	return dead || t.Stopped || t.Tick != "" || t.FailedAttempts != 0 || t.LastError != "" || t.LastFailed != "" || t.TicksGivenUp != 0
}

// Schedule reads t as a new timer. A deadline counts as at, and its history is left out.
func (t *Timer) Schedule(times timetext.Reader) (client.Schedule, error) {
	o, err := t.parse()
	s := client.Schedule{
		Queue: t.Queue, ID: t.ID, Priority: o.Priority, Every: o.Every, Cron: o.Cron, TimeZone: o.TimeZone,
		MaxAttempts: o.MaxAttempts, MaxDelay: o.MaxDelay, Grace: o.Grace,
	}
	switch err = cmp.Or(err, t.checkOneDeadline()); {
	case err != nil:
	case t.In != nil:
		s.In = cmp.Or(time.Duration(*t.In), -time.Millisecond) // zero would wait for a first tick
	case t.AtMs != nil:
		if s.At = time.UnixMilli(*t.AtMs).UTC(); s.At.Before(earliest) {
			err = fmt.Errorf(`at_ms is %d, which is before 2001; for Unix seconds, give at as "@%[1]d"`, *t.AtMs)
		}
	case t.At != "" || t.Deadline != "":
		s.At, err = t.readTime(cmp.Or(t.At, t.Deadline), times)
	case t.Every == 0 && t.Cron == "":
		err = errors.New("it does not say when; give in, at, every or cron")
	}
	if err == nil {
		s.Payload, err = t.Bytes()
	}
	return s, err
}

// Restore reads a timer that has a deadline, to be re-created as it stands.
func (t *Timer) Restore(times timetext.Reader) (client.Timer, error) {
	r := client.Timer{
		Queue: t.Queue, ID: t.ID, WallClock: t.WallClock, Stopped: t.Stopped,
		FailedAttempts: t.FailedAttempts, LastError: t.LastError, TicksGivenUp: t.TicksGivenUp,
	}
	var errs [6]error
	r.Deadline, errs[0] = t.readTime(t.Deadline, times)
	r.Tick, errs[1] = t.readTime(t.Tick, times)
	r.LastFailed, errs[2] = t.readTime(t.LastFailed, times)
	r.State, errs[3] = ParseState("state", cmp.Or(t.State, "pending"))
	r.Options, errs[4] = t.parse()
	r.Payload, errs[5] = t.Bytes()
	return r, cmp.Or(t.checkOneDeadline(), cmp.Or(errs[:]...))
}

func (t *Timer) checkOneDeadline() error {
	given := 0
	for _, is := range [...]bool{t.In != nil, t.At != "", t.AtMs != nil, t.Deadline != ""} {
		if is {
			given++
		}
	}
	if given > 1 {
		return errors.New("give only one of in, at, at_ms and deadline")
	}
	return nil
}

// readTime reads one of t's times in t's zone. Empty text is the zero time.
func (t *Timer) readTime(text string, times timetext.Reader) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	var zoneErr error
	if t.TimeZone != "" {
		times.Zone, zoneErr = calendar.LoadZone(t.TimeZone)
	}
	at, err := times.Parse(text)
	// The zone of a cron is the server's to judge: it restores some that a new timer may not have.
	if zoneErr != nil && (err != nil || t.Cron == "") {
		return time.Time{}, zoneErr
	}
	return InRange(at, time.Duration(t.Every)), err
}

// earliest is the first time that the API takes. It refuses less as a mistake of seconds for milliseconds.
var earliest = time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)

// InRange moves a time from before 2001 to one that a server takes, and that is just as overdue.
// It moves it by whole periods, if one is given, so that a repeating timer keeps its phase.
func InRange(at time.Time, period time.Duration) time.Time {
	switch step := period.Milliseconds(); {
	case !at.Before(earliest):
		return at
	case step > 0:
		steps := (earliest.UnixMilli() - at.UnixMilli() + step - 1) / step
		return time.UnixMilli(at.UnixMilli() + steps*step).UTC()
	}
	return earliest
}
