package faulttest

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

type verb string

const (
	replace    verb = "replace"
	keep       verb = "keep"
	update     verb = "update"
	reschedule verb = "reschedule"
	stop       verb = "stop"
	forceStop  verb = "force stop"
	get        verb = "get"
	fire       verb = "fire"
	ack        verb = "ack"
	snooze     verb = "snooze"
	extend     verb = "extend"
	release    verb = "release"
)

// An event is a call about one timer, or a firing, as a client saw it. Times are Unix nanoseconds.
type event struct {
	verb           verb
	id             string
	called, answer int64 // a firing counts as called when its stream was opened
	unknown        bool  // it has no answer, and may take effect at any later time

	payload    string // different in every call that sets one
	notBefore  int64  // the earliest deadline that the call allows
	outcome    pb.Outcome
	generation uint64
	deadlineMs int64
	delivery   uint64
	stopped    bool // as Get or Schedule said
	missing    bool // Get found nothing, or the receipt was stale
}

// A modelTimer is one id in a server that does one thing at a time and never fails.
type modelTimer struct {
	exists, sent bool
	stopped      bool
	delivery     uint64 // the only one that can be in flight, or zero
	payload      string
	notBefore    int64
	generation   uint64 // zero until it is seen, if the call that armed it had no answer
	deadlineMs   int64
	highest      uint64 // generation that the id has had
}

// next returns the states that e can lead to from t. After a change of owner, a
// timer that is due within clockError may be too late to stop.
func (t modelTimer) next(e event, clockError time.Duration) (states []any) {
	outcomes := []pb.Outcome{e.outcome}
	if e.unknown && e.verb == stop && t.exists { // it may have been sent, and the firing lost
		outcomes = append(outcomes, tooLate)
	}
	for _, e.outcome = range outcomes {
		if ok, after := t.step(e, clockError); ok {
			states = append(states, after)
		}
	}
	return states
}

func (t modelTimer) step(e event, clockError time.Duration) (bool, modelTimer) {
	switch e.verb {
	case get, fire:
		if e.missing || !t.exists {
			return e.missing != t.exists, t
		}
		if e.verb == fire {
			t.sent, t.delivery = true, e.delivery
		}
		ok := e.payload == t.payload && t.see(e) && (e.verb == get && e.stopped == t.stopped || e.verb == fire && e.answer >= t.notBefore)
		return ok, t
	case ack:
		current := t.exists && t.generation == e.generation
		t.exists = t.exists && !current
		return e.unknown || e.missing != current, t
	case snooze, extend, release:
		return t.answer(e)
	case reschedule:
		if t.exists && t.stopped {
			return e.unknown || e.outcome == notFound, t
		}
	}

	if !e.unknown && !t.allows(e, clockError) {
		return false, t
	}
	t.sent = t.sent || e.outcome == tooLate
	switch {
	case e.verb == stop || e.verb == forceStop:
		t.exists = t.exists && t.sent && e.verb == stop
		t.stopped = t.exists
		return true, t
	case e.verb == reschedule && !t.exists:
		return true, t
	case e.verb == update && t.exists && !t.stopped:
		t.payload = e.payload
	case e.verb != keep || !t.exists:
		t = t.armed(e)
	}
	ok := e.unknown || t.see(e) && e.stopped == t.stopped
	return ok, t
}

func (t modelTimer) armed(e event) modelTimer {
	return modelTimer{exists: true, payload: cmp.Or(e.payload, t.payload), notBefore: e.notBefore, highest: t.highest}
}

// answer takes a receipt that is good only while its delivery lasts, which a timeout or a crash can end at any time.
func (t modelTimer) answer(e event) (bool, modelTimer) {
	if e.missing || !t.exists || t.generation != e.generation || t.delivery != e.delivery {
		return e.missing || e.unknown, t
	}
	switch {
	case e.verb == release:
		t.delivery = 0
	case e.verb == snooze && t.stopped:
		t.exists = false
	case e.verb == snooze:
		t = t.armed(e)
	}
	return true, t
}

func (t *modelTimer) allows(e event, clockError time.Duration) bool {
	switch e.outcome {
	case inTime:
		return t.exists && !t.sent
	case tooLate:
		return t.exists && t.notBefore <= e.answer+int64(clockError)
	default:
		return e.outcome == notFound && !t.exists
	}
}

// see learns the generation and its deadline, or holds e to them.
func (t *modelTimer) see(e event) bool {
	if t.generation == 0 && e.generation > t.highest {
		t.generation, t.highest, t.deadlineMs = e.generation, e.generation, e.deadlineMs
	}
	// Each process measures the wall clock for itself, and rounds down.
	return e.generation == t.generation && max(e.deadlineMs-t.deadlineMs, t.deadlineMs-e.deadlineMs) <= 1
}

// A history is the events of many timers.
type history struct {
	mu     sync.Mutex
	events map[string][]event
	tally  map[string]int
}

func newHistory() *history { return &history{events: map[string][]event{}, tally: map[string]int{}} }

func (h *history) add(e event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events[e.id] = append(h.events[e.id], e)
	switch {
	case e.unknown:
		h.tally["unanswered"]++
	case e.verb == fire:
		h.tally["firings"]++
	case (e.verb == snooze || e.verb == release) && !e.missing:
		h.tally[string(e.verb)+"s"]++
	case (e.verb == stop || e.verb == forceStop) && e.outcome == inTime:
		h.tally["stops in time"]++
		fallthrough
	default:
		h.tally["answered"]++
	}
}

func (h *history) count(what string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.tally[what]
}

// check looks for an order of each timer's events that the model could have produced.
func (h *history) check(clockError time.Duration) error {
	model := (&porcupine.NondeterministicModel{
		Init: func() []any { return []any{modelTimer{}} },
		Step: func(state, input, _ any) []any { return state.(modelTimer).next(input.(event), clockError) },
	}).ToModel()
	for id, events := range h.events {
		var operations []porcupine.Operation
		for _, e := range events {
			if e.unknown {
				e.answer = math.MaxInt64
			}
			operations = append(operations, porcupine.Operation{Input: e, Call: e.called, Return: e.answer})
		}
		if result := porcupine.CheckOperationsTimeout(model, operations, time.Minute); result != porcupine.Ok {
			slices.SortFunc(events, func(a, b event) int { return cmp.Compare(a.answer, b.answer) })
			return fmt.Errorf("the history of %s is %s:\n%s", id, result, strings.ReplaceAll(fmt.Sprintf("%+v", events), "} {", "\n"))
		}
	}
	return nil
}

func TestTheModelRejectsEachBrokenPromise(t *testing.T) {
	var (
		armed    = event{verb: replace, payload: "p", outcome: notFound, generation: 5}
		found    = event{verb: get, payload: "p", generation: 5}
		fired    = event{verb: fire, payload: "p", generation: 5, delivery: 6}
		late     = event{verb: stop, outcome: tooLate}
		snoozed  = event{verb: snooze, generation: 5, delivery: 6}
		released = event{verb: release, generation: 5, delivery: 6}
		anew     = event{verb: get, payload: "p", generation: 7}
		stopped  = event{verb: stop, outcome: inTime}
		gone     = event{verb: get, missing: true}
		distant  = event{verb: replace, payload: "p", outcome: notFound, generation: 5, notBefore: 1000}
	)
	for name, test := range map[string]struct {
		events []event
		legal  bool
	}{
		"fired and acked":          {[]event{armed, found, fired, {verb: ack, generation: 5}, gone}, true},
		"unanswered and applied":   {[]event{armed, {verb: stop, unknown: true}, found, gone}, true},
		"snoozed":                  {[]event{armed, fired, snoozed, anew}, true},
		"stopped and snoozed":      {[]event{armed, fired, late, {verb: reschedule, outcome: notFound}, snoozed, gone}, true},
		"stopped and updated":      {[]event{armed, fired, late, {verb: update, payload: "p", outcome: tooLate, generation: 7}, anew}, true},
		"unanswered, too late":     {[]event{armed, {verb: stop, unknown: true}, {verb: get, payload: "p", generation: 5, stopped: true}}, true},
		"snooze undid a stop":      {[]event{armed, fired, late, snoozed, anew}, false},
		"rescheduled when stopped": {[]event{armed, fired, late, {verb: reschedule, outcome: tooLate, generation: 7}}, false},
		"stop forgotten":           {[]event{armed, fired, late, found}, false},
		"update left it stopped":   {[]event{armed, fired, late, {verb: update, payload: "p", outcome: tooLate, generation: 5, stopped: true}}, false},
		"answered after release":   {[]event{armed, fired, released, snoozed}, false},
		"in time after release":    {[]event{armed, fired, released, stopped}, false},
		"lost":                     {[]event{armed, gone}, false},
		"revived":                  {[]event{armed, stopped, found}, false},
		"early":                    {[]event{distant, fired}, false},
		"too late too soon":        {[]event{distant, {verb: stop, outcome: tooLate}}, false},
		"fired after a stop":       {[]event{armed, stopped, fired}, false},
		"in time after firing":     {[]event{armed, fired, stopped}, false},
		"generation reused":        {[]event{armed, stopped, armed}, false},
		"deadline moved":           {[]event{armed, {verb: get, payload: "p", generation: 5, deadlineMs: 2}}, false},
		"stale receipt taken":      {[]event{armed, fired, {verb: ack, generation: 4}}, false},
	} {
		h := newHistory()
		for i, e := range test.events {
			e.called, e.answer = int64(2*i), int64(2*i+1)
			h.add(e)
		}
		if err := h.check(0); (err == nil) != test.legal {
			t.Errorf("%s: %v", name, err)
		}
	}
}
