package client

import (
	"strconv"
	"strings"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// Timer is a timer as the server holds it.
type Timer struct {
	Queue, ID  string
	Generation uint64
	State      State
	Deadline   time.Time
	WallClock  bool // the deadline follows the wall clock rather than elapsed time
	// Stopped says that a Stop came too late. The timer ends with its outstanding firing.
	Stopped bool
	// Tick is what a repeating timer's later ticks count from, if that is not Deadline.
	Tick    time.Time
	Payload []byte
	Headers map[string]string
	Options

	// NextTicks are up to five ticks that come after the present firing. Only Get fills them in.
	NextTicks []time.Time
	// Anchor is the first tick of EveryDays or EveryMonths as the zone's clocks showed it, read as if that were UTC.
	Anchor      time.Time
	ExtraRun    bool   // this firing is a run that KeepPhase added, and Tick is still to come
	Ticks       uint64 // that have been acked or given up
	LastSuccess time.Time

	FailedAttempts uint32
	LastError      string
	LastFailed     time.Time
	TicksGivenUp   uint32 // ticks that have run out of attempts since one was last acked

	// The rest is for an Ended timer. It has no payload or options. Its Tick is when it was last due,
	// and its Deadline is when it will be forgotten.
	Ending  Ending
	Sent    bool // its last generation was sent to a consumer
	EndedAt time.Time
	EndedBy string // the name of the token that ended it
}

// Options are the settings that a timer keeps. [Schedule] describes them.
type Options struct {
	Priority    Priority
	Every       time.Duration
	EveryDays   uint32
	EveryMonths uint32
	Cron        string
	TimeZone    string
	NotBefore   time.Time
	Until       time.Time
	MaxTicks    uint32
	Jitter      time.Duration
	MaxAttempts uint32
	MaxDelay    time.Duration
	Grace       time.Duration
}

// State is where a timer is in its life.
type State int32

// The states of a timer.
const (
	Pending  = State(pb.State_STATE_PENDING)   // waiting for its deadline, or for a retry
	Ready    = State(pb.State_STATE_READY)     // due, and waiting for a consumer
	InFlight = State(pb.State_STATE_IN_FLIGHT) // sent to a consumer and not yet acked
	Dead     = State(pb.State_STATE_DEAD)      // out of attempts; Reschedule revives it
	Ended    = State(pb.State_STATE_ENDED)     // history, in a queue that has [Settings.KeepEnded]
)

// Ending is how a timer ended.
type Ending int32

// The ways to end.
const (
	Acked   = Ending(pb.Ending_ENDING_ACKED)   // its last firing was handled
	Stopped = Ending(pb.Ending_ENDING_STOPPED) // in time or too late
	Purged  = Ending(pb.Ending_ENDING_PURGED)
)

// Priority orders due timers while consumers are behind. Each level is a patience, and the
// lowest deadline plus patience goes first. The zero value behaves as Normal.
type Priority int32

// The priorities, with their patience.
const (
	Immediate = Priority(pb.Priority_PRIORITY_IMMEDIATE) // -1 ms
	High      = Priority(pb.Priority_PRIORITY_HIGH)      // 250 ms
	Normal    = Priority(pb.Priority_PRIORITY_NORMAL)    // 5 s
	Low       = Priority(pb.Priority_PRIORITY_LOW)       // 10 s
	Idle      = Priority(pb.Priority_PRIORITY_IDLE)      // 12 days
)

// Outcome says who won the race between a change and the deadline it replaced.
type Outcome int32

// The outcomes of a change.
const (
	InTime   = Outcome(pb.Outcome_OUTCOME_IN_TIME)   // no consumer has seen that deadline, and none will
	TooLate  = Outcome(pb.Outcome_OUTCOME_TOO_LATE)  // it was sent to a consumer, or may have been
	NotFound = Outcome(pb.Outcome_OUTCOME_NOT_FOUND) // there was no such timer, or Reschedule found it stopped
)

// IfExists says what Schedule does when the queue has a timer with that id.
type IfExists int32

// The ways to treat an existing timer.
const (
	Fail    = IfExists(pb.IfExists_IF_EXISTS_UNSPECIFIED) // return ErrAlreadyExists
	Keep    = IfExists(pb.IfExists_IF_EXISTS_KEEP)        // leave it as it is, and describe it
	Replace = IfExists(pb.IfExists_IF_EXISTS_REPLACE)     // replace it, and any outstanding firing
	// Update sets the payload and options, keeps any outstanding firing,
	// and keeps the deadline unless the period or cron changed. A stopped repeating timer
	// resumes its ticks. A dead timer or a stopped one-shot is replaced.
	Update = IfExists(pb.IfExists_IF_EXISTS_UPDATE)
	// Once is Keep even if the timer has ended; the others take an ended id as free. It is the exact
	// retry after [ErrUnknownOutcome], for as long as the queue keeps history.
	Once = IfExists(pb.IfExists_IF_EXISTS_ONCE)
)

var (
	stateNames    = shortNames(pb.State_name, "STATE_")
	priorityNames = shortNames(pb.Priority_name, "PRIORITY_")
	outcomeNames  = shortNames(pb.Outcome_name, "OUTCOME_")
	endingNames   = shortNames(pb.Ending_name, "ENDING_")
)

func (s State) String() string    { return stateNames.of(int32(s)) }
func (p Priority) String() string { return priorityNames.of(int32(p)) }
func (o Outcome) String() string  { return outcomeNames.of(int32(o)) }
func (e Ending) String() string   { return endingNames.of(int32(e)) }

type names map[int32]string

// shortNames turns the API's STATE_IN_FLIGHT into in_flight.
func shortNames(long map[int32]string, prefix string) names {
	short := make(names, len(long))
	for value, name := range long {
		short[value] = strings.ToLower(strings.TrimPrefix(name, prefix))
	}
	return short
}

func (n names) of(value int32) string {
	if name, ok := n[value]; ok {
		return name
	}
	return strconv.Itoa(int(value))
}

// proto fills m, which can then stay on the caller's stack, and returns it unless it is empty.
func (o *Options) proto(m *pb.Options) *pb.Options {
	if *o == (Options{}) {
		return nil
	}
	m.EveryMs, m.EveryDays, m.EveryMonths, m.Cron, m.TimeZone = millis(o.Every), o.EveryDays, o.EveryMonths, o.Cron, o.TimeZone
	m.NotBeforeMs, m.UntilMs, m.MaxTicks, m.JitterMs = unixMilli(o.NotBefore), unixMilli(o.Until), o.MaxTicks, millis(o.Jitter)
	m.Priority, m.MaxAttempts, m.MaxDelayMs, m.GraceMs = pb.Priority(o.Priority), o.MaxAttempts, millis(o.MaxDelay), millis(o.Grace)
	return m
}

func optionsFromProto(m *pb.Options) Options {
	if m == nil {
		return Options{}
	}
	return Options{
		Every: fromMillis(m.EveryMs), EveryDays: m.EveryDays, EveryMonths: m.EveryMonths, Cron: m.Cron, TimeZone: m.TimeZone,
		NotBefore: fromUnixMilli(m.NotBeforeMs), Until: fromUnixMilli(m.UntilMs), MaxTicks: m.MaxTicks, Jitter: fromMillis(m.JitterMs),
		Priority: Priority(m.Priority), MaxAttempts: m.MaxAttempts, MaxDelay: fromMillis(m.MaxDelayMs), Grace: fromMillis(m.GraceMs),
	}
}

func timerFromProto(m *pb.Timer) Timer {
	if m == nil {
		return Timer{}
	}
	return Timer{
		Queue: m.Queue, ID: m.Id, Generation: m.Generation, State: State(m.State), Stopped: m.Stopped,
		Deadline: fromUnixMilli(m.DeadlineMs), WallClock: m.WallClock, Tick: fromUnixMilli(m.TickMs),
		Payload: m.Payload, Headers: m.Headers, Options: optionsFromProto(m.Options),
		Anchor: fromUnixMilli(m.AnchorMs).UTC(), ExtraRun: m.ExtraRun, Ticks: m.Ticks, LastSuccess: fromUnixMilli(m.LastSuccessMs),
		FailedAttempts: m.FailedAttempts, LastError: m.LastError, LastFailed: fromUnixMilli(m.LastFailedMs), TicksGivenUp: m.TicksGivenUp,
		Ending: Ending(m.Ending), Sent: m.Sent, EndedAt: fromUnixMilli(m.EndedMs), EndedBy: m.EndedBy,
	}
}

func (t *Timer) proto() *pb.Timer {
	return &pb.Timer{
		Queue: t.Queue, Id: t.ID, State: pb.State(t.State), Stopped: t.Stopped,
		DeadlineMs: unixMilli(t.Deadline), WallClock: t.WallClock, TickMs: unixMilli(t.Tick),
		Payload: t.Payload, Headers: t.Headers, Options: t.Options.proto(new(pb.Options)),
		AnchorMs: unixMilli(t.Anchor), ExtraRun: t.ExtraRun, Ticks: t.Ticks, LastSuccessMs: unixMilli(t.LastSuccess),
		FailedAttempts: t.FailedAttempts, LastError: t.LastError, LastFailedMs: unixMilli(t.LastFailed), TicksGivenUp: t.TicksGivenUp,
		Ending: pb.Ending(t.Ending), Sent: t.Sent, EndedMs: unixMilli(t.EndedAt), EndedBy: t.EndedBy,
	}
}
