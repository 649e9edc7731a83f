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
	Options

	FailedAttempts uint32
	LastError      string
	LastFailed     time.Time
	TicksGivenUp   uint32 // ticks that have run out of attempts since one was last acked
}

// Options are the settings that a timer keeps. [Schedule] describes them.
type Options struct {
	Priority    Priority
	Every       time.Duration
	Cron        string
	TimeZone    string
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
)

var (
	stateNames    = shortNames(pb.State_name, "STATE_")
	priorityNames = shortNames(pb.Priority_name, "PRIORITY_")
	outcomeNames  = shortNames(pb.Outcome_name, "OUTCOME_")
)

func (s State) String() string    { return stateNames.of(int32(s)) }
func (p Priority) String() string { return priorityNames.of(int32(p)) }
func (o Outcome) String() string  { return outcomeNames.of(int32(o)) }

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
func (o *Options) proto(m *pb.Options) (*pb.Options, error) {
	if *o == (Options{}) {
		return nil, nil
	}
	m.Priority, m.MaxAttempts = pb.Priority(o.Priority), o.MaxAttempts
	m.EveryMs, m.Cron, m.TimeZone = millis(o.Every), o.Cron, o.TimeZone
	m.MaxDelayMs, m.GraceMs = millis(o.MaxDelay), millis(o.Grace)
	if err := checkText("cron", o.Cron); err != nil {
		return nil, err
	}
	return m, checkText("time zone", o.TimeZone)
}

func timerFromProto(m *pb.Timer) Timer {
	o := m.GetOptions()
	return Timer{
		Queue:      m.GetQueue(),
		ID:         m.GetId(),
		Generation: m.GetGeneration(),
		State:      State(m.GetState()),
		Deadline:   fromUnixMilli(m.GetDeadlineMs()),
		WallClock:  m.GetWallClock(),
		Stopped:    m.GetStopped(),
		Tick:       fromUnixMilli(m.GetTickMs()),
		Payload:    m.GetPayload(),
		Options: Options{
			Priority:    Priority(o.GetPriority()),
			Every:       fromMillis(o.GetEveryMs()),
			Cron:        o.GetCron(),
			TimeZone:    o.GetTimeZone(),
			MaxAttempts: o.GetMaxAttempts(),
			MaxDelay:    fromMillis(o.GetMaxDelayMs()),
			Grace:       fromMillis(o.GetGraceMs()),
		},
		FailedAttempts: m.GetFailedAttempts(),
		LastError:      m.GetLastError(),
		LastFailed:     fromUnixMilli(m.GetLastFailedMs()),
		TicksGivenUp:   m.GetTicksGivenUp(),
	}
}

// encode adds t to a call on the list of restores.
func (t *Timer) encode(k *call) error {
	if err := checkName(t.Queue, t.ID); err != nil {
		return err
	}
	if err := checkText("last error", t.LastError); err != nil {
		return err
	}
	options, err := t.proto(new(pb.Options))
	if err != nil {
		return err
	}
	m := pb.Timer{
		Queue: t.Queue, Id: t.ID, State: pb.State(t.State), Payload: t.Payload, Options: options,
		DeadlineMs: unixMilli(t.Deadline), WallClock: t.WallClock, Stopped: t.Stopped, TickMs: unixMilli(t.Tick),
		FailedAttempts: t.FailedAttempts, LastError: t.LastError, LastFailedMs: unixMilli(t.LastFailed), TicksGivenUp: t.TicksGivenUp,
	}
	buf, err := k.add(m.SizeVT())
	if err == nil {
		_, err = m.MarshalToSizedBufferVT(buf)
	}
	return err
}
