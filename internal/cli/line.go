package cli

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"
	_ "time/tzdata" // a machine that runs only the command line may have no zones of its own
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/timerd/timerd/client"
)

// A line is a timer in JSON: what get, list and export write, and what import reads.
// One with a deadline is restored as it stands; one without is scheduled.
type line struct {
	Queue      string `json:"queue"`
	ID         text   `json:"id,omitzero"`
	Generation uint64 `json:"generation,omitzero,string"` // too large for a JSON number in most readers

	State     string `json:"state,omitzero"`
	Deadline  string `json:"deadline,omitzero"`
	WallClock bool   `json:"wall_clock,omitzero"`

	In   *Duration `json:"in,omitzero"`
	At   string    `json:"at,omitzero"`
	AtMs int64     `json:"at_ms,omitzero"`

	Payload
	Options

	FailedAttempts uint32 `json:"failed_attempts,omitzero"`
	LastError      string `json:"last_error,omitzero"`
	LastFailed     string `json:"last_failed,omitzero"`

	Paused bool `json:"paused,omitzero"` // on a line with no id: the queue is paused
}

// Options are a timer's settings, as flags and in JSON.
type Options struct {
	Every       Duration `json:"every,omitzero" placeholder:"DURATION" help:"Repeat with this period."`
	Cron        string   `json:"cron,omitzero" placeholder:"EXPR" help:"Repeat on a cron schedule, such as '0 9 * * MON-FRI' or @daily."`
	TimeZone    string   `json:"time_zone,omitzero" placeholder:"ZONE" help:"IANA zone for --cron (default UTC) and --at (default local)."`
	Priority    string   `json:"priority,omitzero" predictor:"priority" placeholder:"LEVEL" help:"Order while consumers are behind: immediate, high, normal, low or idle."`
	MaxAttempts uint32   `json:"max_attempts,omitzero" placeholder:"N" help:"Give up after this many failed attempts (default: never)."`
	MaxDelay    Duration `json:"max_delay,omitzero" placeholder:"DURATION" help:"However often it is moved or replaced, fire this long after the first call."`
	Grace       Duration `json:"grace,omitzero" placeholder:"DURATION" help:"Hold it this long after a restart, failover or pause."`
}

// Payload is bytes in JSON: as text if they are text, or else as base64.
type Payload struct {
	Text   text   `json:"payload,omitzero"`
	Binary []byte `json:"payload_base64,omitempty"`
}

func payloadOf(b []byte) Payload {
	if utf8.Valid(b) {
		return Payload{Text: text(b)}
	}
	return Payload{Binary: b}
}

func (p *Payload) bytes() ([]byte, error) {
	if len(p.Binary) == 0 {
		return []byte(p.Text), nil
	}
	if p.Text != "" {
		return nil, errors.New("give payload or payload_base64, not both")
	}
	return p.Binary, nil
}

// text is a JSON string. People also write "id": 42 and "payload": {"a": 1},
// so any other value is read as its own source text.
type text string

func (t *text) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if kind := dec.PeekKind(); kind == '"' || kind == 'n' {
		return json.UnmarshalDecode(dec, (*string)(t))
	}
	raw, err := dec.ReadValue()
	*t = text(raw)
	return err
}

var (
	priorities = []client.Priority{client.Immediate, client.High, client.Normal, client.Low, client.Idle}
	states     = []client.State{client.Pending, client.Ready, client.InFlight, client.Dead}
)

func namesOf[E fmt.Stringer](values []E) []string {
	names := make([]string, len(values))
	for i, v := range values {
		names[i] = v.String()
	}
	return names
}

// parseEnum gives the zero value for an empty name.
func parseEnum[E fmt.Stringer](field, name string, values []E) (none E, err error) {
	if name == "" {
		return none, nil
	}
	for _, v := range values {
		if strings.EqualFold(strings.ReplaceAll(strings.TrimSpace(name), "-", "_"), v.String()) {
			return v, nil
		}
	}
	return none, fmt.Errorf("%s is %q; it must be one of %s", field, name, strings.Join(namesOf(values), ", "))
}

func lineOf(t *client.Timer) line {
	l := line{
		Queue: t.Queue, ID: text(t.ID), Generation: t.Generation,
		State: t.State.String(), Deadline: stamp(t.Deadline), WallClock: t.WallClock,
		Payload: payloadOf(t.Payload),
		Options: Options{
			Every: Duration(t.Every), Cron: t.Cron, TimeZone: t.TimeZone,
			MaxAttempts: t.MaxAttempts, MaxDelay: Duration(t.MaxDelay), Grace: Duration(t.Grace),
		},
		FailedAttempts: t.FailedAttempts, LastError: t.LastError, LastFailed: stamp(t.LastFailed),
	}
	if t.Priority != 0 {
		l.Priority = t.Priority.String()
	}
	return l
}

// parse reads one line of JSON into l.
func (l *line) parse(src []byte) error {
	err := json.Unmarshal(src, l, strict)
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if !utf8.Valid(src) {
			return errors.New("it is not UTF-8; save the file as UTF-8")
		}
		return fmt.Errorf("it is not one whole JSON object: %w, after %d bytes", e.Err, e.ByteOffset)
	}
	e, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case !ok:
		return err
	case e.JSONPointer == "":
		return errors.New(`it is not an object such as {"id": "a", "in": "30s"}; for an array, use jq -c '.[]'`)
	case errors.Is(e.Err, json.ErrUnknownName):
		return fmt.Errorf("unknown field %q; 'timerd import --help' lists them", e.JSONPointer.LastToken())
	case e.GoType == reflect.TypeFor[Duration]() && e.JSONKind != '"':
		return fmt.Errorf(`%s must be a string with a unit, such as "30s"`, e.JSONPointer.LastToken())
	case e.GoType == reflect.TypeFor[Duration]() || e.GoType == reflect.TypeFor[[]byte]() && e.Err != nil:
		return fmt.Errorf("%s: %w", e.JSONPointer.LastToken(), e.Err)
	case e.JSONPointer == "/at":
		return errors.New(`at must be a string such as "2027-03-01 09:00"; for Unix milliseconds, use at_ms`)
	}
	return fmt.Errorf("%s must be %s", e.JSONPointer.LastToken(), wanted(e.GoType))
}

// strict refuses unknown fields, so that a misspelt option is not dropped in silence.
var strict = json.RejectUnknownMembers(true)

func wanted(t reflect.Type) string {
	switch t {
	case reflect.TypeFor[bool]():
		return "true or false"
	case reflect.TypeFor[uint32](), reflect.TypeFor[int64]():
		return "a whole number, without quotes"
	}
	return "a string"
}

// schedule reads a line that has no deadline.
func (l *line) schedule() (client.Schedule, error) {
	s := client.Schedule{
		Queue: l.Queue, ID: string(l.ID), Every: time.Duration(l.Every), Cron: l.Cron, TimeZone: l.TimeZone,
		MaxAttempts: l.MaxAttempts, MaxDelay: time.Duration(l.MaxDelay), Grace: time.Duration(l.Grace),
	}
	switch {
	case l.State != "" || l.WallClock || l.FailedAttempts != 0 || l.LastError != "" || l.LastFailed != "":
		return s, errors.New("state, wall_clock and failures are restored only with a deadline")
	case l.In != nil && (l.At != "" || l.AtMs != 0), l.At != "" && l.AtMs != 0:
		return s, errors.New("give only one of in, at and at_ms")
	case l.In != nil:
		s.In = cmp.Or(time.Duration(*l.In), -time.Millisecond) // zero would wait for a first tick
	case l.AtMs != 0:
		s.At = time.UnixMilli(l.AtMs)
	case l.At == "" && l.Every == 0 && l.Cron == "":
		return s, errors.New("it does not say when; give in, at, every or cron")
	}
	var err error
	if l.At != "" {
		if s.At, s.TimeZone, err = l.zoned(l.At); err != nil {
			return s, err
		}
	}
	if s.Priority, err = parseEnum("priority", l.Priority, priorities); err != nil {
		return s, err
	}
	s.Payload, err = l.bytes()
	return s, err
}

// zoned reads a time in the line's zone. It also returns the zone for the server, which has a use for one only with cron.
func (l *line) zoned(at string) (t time.Time, cronZone string, err error) {
	zone := time.Local
	if l.TimeZone != "" {
		if zone, err = loadZone(l.TimeZone); err != nil {
			return t, "", err
		}
	}
	if l.Cron != "" {
		cronZone = l.TimeZone
	}
	t, err = parseTime(at, zone)
	return t, cronZone, err
}

// timer reads a line that has a deadline.
func (l *line) timer() (client.Timer, error) {
	t := client.Timer{
		Queue: l.Queue, ID: string(l.ID), WallClock: l.WallClock, FailedAttempts: l.FailedAttempts, LastError: l.LastError,
		Options: client.Options{
			Every: time.Duration(l.Every), Cron: l.Cron,
			MaxAttempts: l.MaxAttempts, MaxDelay: time.Duration(l.MaxDelay), Grace: time.Duration(l.Grace),
		},
	}
	if l.In != nil || l.At != "" || l.AtMs != 0 {
		return t, errors.New("give only one of deadline, in, at and at_ms")
	}
	var errs [5]error
	t.Deadline, t.TimeZone, errs[0] = l.zoned(l.Deadline)
	t.State, errs[1] = parseEnum("state", cmp.Or(l.State, "pending"), states)
	t.Priority, errs[2] = parseEnum("priority", l.Priority, priorities)
	t.Payload, errs[3] = l.bytes()
	if l.LastFailed != "" {
		t.LastFailed, _, errs[4] = l.zoned(l.LastFailed)
	}
	return t, cmp.Or(errs[:]...)
}
