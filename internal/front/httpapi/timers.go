package httpapi

import (
	"cmp"
	"net/http"

	"github.com/go-json-experiment/json/jsontext"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

var columns, _ = spelling.NewColumns(nil)

// A newTimer is read just as a line of an import is.
type newTimer struct{ spelling.Timer }

func (t *newTimer) read(_ *exchange, text []byte) *refusal.Error {
	var line spelling.Line
	dec := decoderOf(text)
	defer decoders.Put(dec)
	unknown, err := columns.Decode(dec, &line)
	if t.Timer = line.Timer; len(unknown) > 0 {
		return refusal.Invalid("a timer has no field %.40q; your own data goes in payload", unknown[0])
	}
	if refused := explain(cmp.Or(err, expectEnd(dec, text)), nil); refused != nil {
		return refused
	}
	if line.Paused || line.Export != "" || line.Settings != "" {
		return refusal.Invalid("paused, settings and export are not fields of a timer; PATCH the queue to pause or configure it")
	}
	return nil
}

func (t *newTimer) proto(x *exchange) (*pb.ScheduleRequest, *refusal.Error) {
	if t.Queue != "" && t.Queue != x.queue {
		return nil, refusal.Invalid("the body's queue is %.64q, but the path's is %.64q", t.Queue, x.queue)
	}
	if t.ID != "" && x.id != "" && t.ID != x.id {
		return nil, refusal.Invalid("the body's id is %.64q, but the path's is %.64q", t.ID, x.id)
	}
	t.Queue, t.ID = x.queue, cmp.Or(x.id, t.ID)
	req, err := t.Schedule(timetext.Reader{})
	if err != nil {
		return nil, refusal.Invalid("%v", err)
	}
	return req, nil
}

type scheduleQuery struct {
	IfExists string `json:"if_exists" help:"For a timer that does not say: fail, keep, replace, update or once."`
}

func put(x *exchange, q *scheduleQuery, t *newTimer) (*spelling.Change, *refusal.Error) {
	t.IfExists = cmp.Or(t.IfExists, q.IfExists)
	switch condition := x.r.Header.Get("If-None-Match"); {
	case condition == "":
		t.IfExists = cmp.Or(t.IfExists, "replace")
		return schedule(x, t)
	case condition != "*":
		return nil, refusal.Invalid("If-None-Match may only be *")
	case t.IfExists != "" && t.IfExists != "fail":
		return nil, refusal.Invalid("give If-None-Match or if_exists, not both")
	}
	change, refused := schedule(x, t)
	if refused != nil && refused.Reason == pb.ReasonAlreadyExists {
		x.status = http.StatusPreconditionFailed
	}
	return change, refused
}

func schedule(x *exchange, t *newTimer) (*spelling.Change, *refusal.Error) {
	req, refused := t.proto(x)
	if refused != nil {
		return nil, refused
	}
	resp, refused := gateway.Do(x.ctx, x.call, batch.Schedules, req)
	if refused != nil {
		return nil, refused
	}
	if resp.Previous == pb.Outcome_OUTCOME_NOT_FOUND && resp.State != pb.State_STATE_ENDED {
		x.status = http.StatusCreated
	}
	return new(spelling.ScheduledOf(req.Queue, req.Id, resp)), nil
}

// newTimers is one timer or an array of them.
type newTimers struct {
	one  *newTimer
	many array[newTimer]
}

func (ts *newTimers) read(x *exchange, text []byte) *refusal.Error {
	if jsontext.Value(text).Kind() == '[' {
		return ts.many.read(x, text)
	}
	ts.one = new(newTimer)
	return ts.one.read(x, text)
}

// scheduled has one or the other, as the request had.
type scheduled struct {
	*spelling.Change
	*results
}

func post(x *exchange, q *scheduleQuery, ts *newTimers) (*scheduled, *refusal.Error) {
	if ts.one != nil {
		ts.one.IfExists = cmp.Or(ts.one.IfExists, q.IfExists)
		change, refused := schedule(x, ts.one)
		return &scheduled{Change: change}, refused
	}
	all := applyEach(x, ts.many, batch.Schedules, spelling.ScheduledOf, func(t *newTimer) (string, *pb.ScheduleRequest, *refusal.Error) {
		t.IfExists = cmp.Or(t.IfExists, q.IfExists)
		req, refused := t.proto(x)
		return t.ID, req, refused
	})
	return &scheduled{results: all}, nil
}

type previewQuery struct {
	Count uint32 `json:"count" help:"How many ticks. The default is 5."`
}

type ticks struct {
	Ticks []string `json:"ticks"`
}

func preview(x *exchange, q *previewQuery, t *newTimer) (*ticks, *refusal.Error) {
	t.ID = cmp.Or(t.ID, "preview") // only jitter depends on it
	req, refused := t.proto(x)
	if refused != nil {
		return nil, refused
	}
	resp, refused := x.call.Preview(x.ctx, &pb.PreviewRequest{Schedule: req, Count: q.Count})
	return &ticks{spelling.Stamps(resp.GetTicksMs())}, refused
}

func get(x *exchange, _, _ *none) (*spelling.Timer, *refusal.Error) {
	resp, refused := x.call.Get(x.ctx, &pb.GetRequest{Queue: x.queue, Id: x.id})
	if refused != nil {
		return nil, refused
	}
	t := spelling.TimerOf(resp.Timer)
	t.NextTicks = spelling.Stamps(resp.NextTicksMs)
	return &t, nil
}

type move struct {
	when
	IfGeneration uint64 `json:"if_generation,string" help:"Fail if the timer has another generation."`
	KeepPhase    bool   `json:"keep_phase" help:"Run it now, or when in or at says, and leave its ticks as they are."`
}

func (m *move) proto(queue, id string) (*pb.RescheduleRequest, *refusal.Error) {
	delayMs, atMs, refused := m.when.proto()
	if refused == nil && delayMs == nil && atMs == 0 {
		if delayMs = new(int64); !m.KeepPhase {
			refused = refusal.Invalid("it does not say when; give in or at, or keep_phase to run it now")
		}
	}
	return &pb.RescheduleRequest{Queue: queue, Id: id, DelayMs: delayMs, AtMs: atMs, IfGeneration: m.IfGeneration, KeepPhase: m.KeepPhase}, refused
}

func reschedule(x *exchange, _ *none, m *move) (*spelling.Change, *refusal.Error) {
	req, refused := m.proto(x.queue, x.id)
	if refused != nil {
		return nil, refused
	}
	resp, refused := gateway.Do(x.ctx, x.call, batch.Reschedules, req)
	if refused != nil {
		return nil, refused
	}
	return new(spelling.RescheduledOf(x.queue, x.id, resp)), nil
}

type namedMove struct {
	ID string `json:"id"`
	move
}

func rescheduleMany(x *exchange, _ *none, moves *array[namedMove]) (*results, *refusal.Error) {
	return applyEach(x, *moves, batch.Reschedules, spelling.RescheduledOf, func(m *namedMove) (string, *pb.RescheduleRequest, *refusal.Error) {
		req, refused := m.proto(x.queue, m.ID)
		return m.ID, req, refused
	}), nil
}

type stopQuery struct {
	Force        bool   `json:"force" help:"Also drop a firing that it is too late to prevent, and its retries."`
	IfGeneration uint64 `json:"if_generation,string" help:"Fail if the timer has another generation."`
}

func stop(x *exchange, q *stopQuery, _ *none) (*spelling.Change, *refusal.Error) {
	resp, refused := gateway.Do(x.ctx, x.call, batch.Stops, &pb.StopRequest{Queue: x.queue, Id: x.id, Force: q.Force, IfGeneration: q.IfGeneration})
	if refused != nil {
		return nil, refused
	}
	return new(spelling.StoppedOf(x.queue, x.id, resp)), nil
}
