package spelling

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/calendar"
	"github.com/timerd/timerd/internal/timetext"
)

// Schedule reads t as a new timer. A deadline counts as at, and its progress is left out.
func (t *Timer) Schedule(times timetext.Reader) (*pb.ScheduleRequest, error) {
	r := t.reading(times)
	s := &pb.ScheduleRequest{Queue: t.Queue, Id: t.ID, Headers: t.Headers, Options: r.options(), Payload: r.payload()}
	switch {
	case t.In != nil:
		s.DelayMs = new(Millis(*t.In))
	case t.AtMs != nil:
		if s.AtMs = *t.AtMs; s.AtMs < earliest.UnixMilli() {
			r.note(fmt.Errorf(`at_ms is %d, which is before 2001; for Unix seconds, give at as "@%[1]d"`, s.AtMs))
		}
	case t.At != "" || t.Deadline != "":
		s.AtMs = r.time("", cmp.Or(t.At, t.Deadline))
	case !t.Repeats():
		r.note(errors.New("it does not say when; give in, at, every, every_days, every_months or cron"))
	}
	var err error
	s.IfExists, err = ParseIfExists(t.IfExists)
	return s, cmp.Or(r.err, err)
}

// Restore reads a timer that has a deadline, to be re-created as it stands.
func (t *Timer) Restore(times timetext.Reader) (*pb.Timer, error) {
	r := t.reading(times)
	restored := &pb.Timer{
		Queue: t.Queue, Id: t.ID, Stopped: t.Stopped, DeadlineMs: r.time("", t.Deadline), TickMs: r.time("tick", t.Tick), WallClock: t.WallClock,
		Payload: r.payload(), Headers: t.Headers, Options: r.options(),
		AnchorMs: r.anchor(), ExtraRun: t.ExtraRun, Ticks: t.Ticks, LastSuccessMs: r.time("last_success", t.LastSuccess),
		FailedAttempts: t.FailedAttempts, LastError: t.LastError, LastFailedMs: r.time("last_failed", t.LastFailed), TicksGivenUp: t.TicksGivenUp,
		Sent: t.Sent, EndedMs: r.time("ended", t.Ended), EndedBy: t.EndedBy,
	}
	var stateErr, endingErr error
	restored.State, stateErr = ParseState("state", cmp.Or(t.State, "pending"))
	restored.Ending, endingErr = parseEnum[pb.Ending]("ending", t.Ending)
	return restored, cmp.Or(r.err, stateErr, endingErr)
}

// HasProgress reports whether t says something that only a restore would keep, and that affects what it does next
// or explains a failure.
func (t *Timer) HasProgress() bool {
	state, _ := ParseState("state", t.State) // a bad one is reported where it is used
	return state == pb.State_STATE_DEAD || state == pb.State_STATE_ENDED || t.Ending != "" || t.Stopped ||
		t.Tick != "" || t.Anchor != "" || t.ExtraRun || t.Ticks != 0 && t.MaxTicks != 0 ||
		t.FailedAttempts != 0 || t.LastError != "" || t.LastFailed != "" || t.TicksGivenUp != 0
}

// A reading converts the fields of one timer, and keeps the first error.
type reading struct {
	*Timer
	times timetext.Reader
	err   error
}

func (t *Timer) reading(times timetext.Reader) reading {
	r, given := reading{Timer: t, times: times}, 0
	for _, is := range [...]bool{t.In != nil, t.At != "", t.AtMs != nil, t.Deadline != ""} {
		if is {
			given++
		}
	}
	if given > 1 {
		r.err = errors.New("give only one of in, at, at_ms and deadline")
	}
	return r
}

func (r *reading) note(err error) { r.err = cmp.Or(r.err, err) }

func (r *reading) payload() []byte {
	payload, err := r.Bytes()
	r.note(err)
	return payload
}

func (r *reading) options() *pb.Options {
	if r.Options == (Options{}) {
		return nil
	}
	priority, err := parseEnum[pb.Priority]("priority", r.Priority)
	r.note(err)
	o := &pb.Options{
		EveryMs: Millis(r.Every), EveryDays: r.EveryDays, EveryMonths: r.EveryMonths, Cron: r.Cron,
		NotBeforeMs: r.time("not_before", r.NotBefore), UntilMs: r.time("until", r.Until), MaxTicks: r.MaxTicks, JitterMs: Millis(r.Jitter),
		Priority: priority, MaxAttempts: r.MaxAttempts, MaxDelayMs: Millis(r.MaxDelay), GraceMs: Millis(r.Grace),
	}
	if r.ByCalendar() { // a server has no other use for a zone
		o.TimeZone = r.TimeZone
	}
	return o
}

func (r *reading) anchor() int64 {
	if r.Anchor == "" {
		return 0
	}
	at, err := timetext.Reader{Zone: time.UTC}.Parse(r.Anchor)
	if err != nil {
		r.note(fmt.Errorf("anchor: %w", err))
	}
	return at.UnixMilli()
}

// time reads a field in the timer's zone, as Unix milliseconds. Empty text is zero.
// The deadline, which goes by several names, is the field "".
func (r *reading) time(field, text string) int64 {
	if text == "" {
		return 0
	}
	times := r.times
	times.EndOfDay = field == "until"
	var zoneErr error
	if r.TimeZone != "" {
		times.Zone, zoneErr = calendar.LoadZone(r.TimeZone)
	}
	at, err := times.Parse(text)
	switch abbreviation, _ := at.Zone(); {
	case zoneErr != nil && (err != nil || r.Cron == ""): // a server restores crons with zones that a new timer may not have
		r.note(zoneErr)
	case err != nil && field != "":
		r.note(fmt.Errorf("%s: %w", field, err))
	case err != nil:
		r.note(err)
	case r.TimeZone == "" && (r.EveryDays != 0 || r.EveryMonths != 0) && at.Location() == times.Zone && abbreviation != "UTC":
		r.note(fmt.Errorf("%.60q is a local time, but days and months repeat in UTC unless a time zone is named; name one, such as Europe/Berlin or UTC", text))
	}
	// Rounding is up, so that nothing is early.
	return InRange(at, time.Duration(r.Every)).Add(time.Millisecond - 1).UnixMilli()
}
