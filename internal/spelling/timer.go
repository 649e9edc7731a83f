// Package spelling is the one way that timerd writes timers, firings, settings and counts in JSON,
// and reads them from JSON and from the cells of a table. It converts to and from the API's
// messages, so the server and the command line share it.
//
// Names are the API's without _ms. Times are RFC 3339 in UTC. Durations have units. Generations are
// strings, being too large for a JSON number in most readers. A new option of timers needs a field in
// [Options], and a line in each of its two conversions; its flag, its column and its JSON follow.
package spelling

import (
	"errors"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/timetext"
)

// A Timer is what get, list and export write, and what schedule and import read.
type Timer struct {
	Queue      string `json:"queue"`
	ID         string `json:"id"`
	Generation uint64 `json:"generation,omitzero,string"`

	State     string   `json:"state,omitzero"`
	Stopped   bool     `json:"stopped,omitzero"`
	Deadline  string   `json:"deadline,omitzero"`
	Tick      string   `json:"tick,omitzero"`
	WallClock bool     `json:"wall_clock,omitzero"`
	NextTicks []string `json:"next_ticks,omitempty"` // shown by get, and never read

	In       *timetext.Duration `json:"in,omitzero"`
	At       string             `json:"at,omitzero"`
	AtMs     *int64             `json:"at_ms,omitzero"`
	IfExists string             `json:"if_exists,omitzero"`

	Payload
	Headers Headers `json:"headers,omitzero"`
	Options

	Anchor      string `json:"anchor,omitzero"`
	ExtraRun    bool   `json:"extra_run,omitzero"`
	Ticks       uint64 `json:"ticks,omitzero"`
	LastSuccess string `json:"last_success,omitzero"`

	FailedAttempts uint32 `json:"failed_attempts,omitzero"`
	LastError      string `json:"last_error,omitzero"`
	LastFailed     string `json:"last_failed,omitzero"`
	TicksGivenUp   uint32 `json:"ticks_given_up,omitzero"`

	Ending  string `json:"ending,omitzero"`
	Sent    bool   `json:"sent,omitzero"`
	Ended   string `json:"ended,omitzero"`
	EndedBy string `json:"ended_by,omitzero"`
}

// Options are a timer's settings, as flags and in JSON.
type Options struct {
	Every       timetext.Duration `json:"every,omitzero" xor:"period" placeholder:"DURATION" help:"Repeat with this period."`
	EveryDays   uint32            `json:"every_days,omitzero" xor:"period" placeholder:"N" help:"Repeat every N days, at the first deadline's clock time."`
	EveryMonths uint32            `json:"every_months,omitzero" xor:"period" placeholder:"N" help:"Repeat every N months. The 31st falls on the last day of a shorter month."`
	Cron        string            `json:"cron,omitzero" xor:"period" placeholder:"EXPR" help:"Repeat on a cron schedule, such as '0 9 * * MON-FRI' or @daily."`
	TimeZone    string            `json:"time_zone,omitzero" placeholder:"ZONE" help:"IANA zone for a cron, days or months (default UTC), and for times that give no offset."`
	NotBefore   string            `json:"not_before,omitzero" placeholder:"TIME" help:"No tick before this time. With no first deadline, a period counts from it."`
	Until       string            `json:"until,omitzero" placeholder:"TIME" help:"No tick after this time. A date alone includes that day."`
	MaxTicks    uint32            `json:"max_ticks,omitzero" placeholder:"N" help:"End after this many ticks."`
	Jitter      timetext.Duration `json:"jitter,omitzero" placeholder:"DURATION" help:"Fire later by up to this, by an amount that the queue and id fix."`
	Priority    string            `json:"priority,omitzero" predictor:"priority" placeholder:"LEVEL" help:"Order while consumers are behind: immediate, high, normal, low or idle."`
	MaxAttempts uint32            `json:"max_attempts,omitzero" placeholder:"N" help:"Give up after this many failed attempts (default: the queue's setting, or never)."`
	MaxDelay    timetext.Duration `json:"max_delay,omitzero" placeholder:"DURATION" help:"However often it is moved or replaced, fire this long after the first call."`
	Grace       timetext.Duration `json:"grace,omitzero" placeholder:"DURATION" help:"Hold it this long after a restart, failover or pause."`
}

func optionsOf(o *pb.Options) Options {
	if o == nil {
		return Options{}
	}
	return Options{
		Every: DurationOf(o.EveryMs), EveryDays: o.EveryDays, EveryMonths: o.EveryMonths, TimeZone: o.TimeZone,
		// An early version stored a cron line without checking that all of it was text.
		Cron:      strings.ToValidUTF8(o.Cron, "\uFFFD"),
		NotBefore: Stamp(o.NotBeforeMs), Until: Stamp(o.UntilMs), MaxTicks: o.MaxTicks, Jitter: DurationOf(o.JitterMs),
		Priority: Name(o.Priority), MaxAttempts: o.MaxAttempts, MaxDelay: DurationOf(o.MaxDelayMs), Grace: DurationOf(o.GraceMs),
	}
}

// Repeats reports whether o has a period of any kind.
func (o *Options) Repeats() bool { return o.Every != 0 || o.ByCalendar() }

// ByCalendar reports whether o repeats by the clocks of its time zone.
func (o *Options) ByCalendar() bool { return o.Cron != "" || o.EveryDays != 0 || o.EveryMonths != 0 }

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

// Headers are pairs of text.
type Headers map[string]string

// IsZero leaves empty headers out of JSON.
func (h Headers) IsZero() bool { return len(h) == 0 }

// MarshalJSONTo writes h in order of name, so that two exports of one timer are alike.
func (h Headers) MarshalJSONTo(enc *jsontext.Encoder) error {
	return json.MarshalEncode(enc, map[string]string(h), json.Deterministic(true))
}

// TimerOf spells t.
func TimerOf(t *pb.Timer) Timer {
	spelled := Timer{
		Queue: t.Queue, ID: t.Id, Generation: t.Generation, State: Name(t.State), Stopped: t.Stopped,
		Deadline: Stamp(t.DeadlineMs), Tick: Stamp(t.TickMs), WallClock: t.WallClock,
		Payload: PayloadOf(t.Payload), Headers: t.Headers, Options: optionsOf(t.Options),
		ExtraRun: t.ExtraRun, Ticks: t.Ticks, LastSuccess: Stamp(t.LastSuccessMs),
		FailedAttempts: t.FailedAttempts, LastError: t.LastError, LastFailed: Stamp(t.LastFailedMs), TicksGivenUp: t.TicksGivenUp,
		Ending: Name(t.Ending), Sent: t.Sent, Ended: Stamp(t.EndedMs), EndedBy: t.EndedBy,
	}
	if t.AnchorMs != 0 {
		spelled.Anchor = time.UnixMilli(t.AnchorMs).UTC().Format(anchorLayout)
	}
	return spelled
}
