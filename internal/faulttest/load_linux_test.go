package faulttest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"go.uber.org/atomic"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

const (
	loadQueue = "load"
	// Callers share a window of ids, which moves on as they call.
	callers, idWindow, callsPerID = 6, 48, 10

	callTimeout  = time.Second
	longestDelay = 3 * time.Second
	parked       = 24 * time.Hour // a delay that no test outlasts
)

// A load is callers and consumers on stock stubs, who note all that they see.
type load struct {
	*history
	t       *testing.T
	daemons []*daemon
	pause   time.Duration // between one caller's calls
	calls   atomic.Int64

	stopCalling, stopConsuming context.CancelFunc
	calling, consuming         sync.WaitGroup
	deliveries                 sync.Map
}

func startLoad(t *testing.T, seed uint64, pause time.Duration, daemons ...*daemon) *load {
	l := &load{history: newHistory(), t: t, daemons: daemons, pause: pause}
	var calling, consuming context.Context
	calling, l.stopCalling = context.WithCancel(t.Context())
	consuming, l.stopConsuming = context.WithCancel(t.Context())
	t.Cleanup(l.calling.Wait)
	t.Cleanup(l.consuming.Wait)
	for i := range callers {
		rng := rand.New(rand.NewPCG(seed, uint64(i)))
		l.calling.Go(func() {
			for ; calling.Err() == nil; time.Sleep(l.pause) {
				l.call(daemons[i%len(daemons)], rng)
			}
		})
	}
	for i := range max(len(daemons), 2) {
		l.consuming.Go(func() {
			for ; consuming.Err() == nil; time.Sleep(20 * time.Millisecond) {
				l.consume(consuming, daemons[i%len(daemons)])
			}
		})
	}
	return l
}

func now() int64 { return time.Now().UnixNano() }

// record notes how a call ended. One that was ABORTED must have changed nothing, so it is left out.
func (l *load) record(e event, code codes.Code) {
	e.answer = now()
	switch code {
	case codes.OK:
		l.add(e)
	case codes.Aborted:
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled:
		if e.unknown = true; e.verb != get && e.verb != extend {
			l.add(e)
		}
	default:
		l.t.Errorf("%+v failed with %v", e, code)
	}
}

func (l *load) nextID(rng *rand.Rand) string {
	return fmt.Sprint("t", l.calls.Inc()/callsPerID+rng.Int64N(idWindow))
}

func (l *load) call(d *daemon, rng *rand.Rand) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	// Nothing has been sent if the stream cannot be opened, and such calls would only clutter the history.
	stream, err := d.Batch(ctx)
	if err != nil {
		time.Sleep(10 * time.Millisecond)
		return
	}
	switch rng.IntN(4) {
	case 0:
		l.get(ctx, d, l.nextID(rng))
	case 1:
		e, req := l.newSchedule(rng)
		resp, err := d.Schedule(ctx, req)
		l.record(e.answered(resp.GetPrevious(), resp), status.Code(err))
	default:
		l.callBatch(stream, rng)
	}
}

func (l *load) get(ctx context.Context, d *daemon, id string) {
	e := event{verb: get, id: id, called: now()}
	resp, err := d.Get(ctx, &pb.GetRequest{Queue: loadQueue, Id: id})
	if code := status.Code(err); code == codes.NotFound {
		l.record(e.found(nil), codes.OK)
	} else {
		l.record(e.found(resp.GetTimer()), code)
	}
}

func (e event) found(timer *pb.Timer) event {
	e.missing, e.payload = timer == nil, string(timer.GetPayload())
	return e.answered(0, timer)
}

type armed interface {
	GetGeneration() uint64
	GetDeadlineMs() int64
}

func (e event) answered(outcome pb.Outcome, a armed) event {
	e.outcome, e.generation, e.deadlineMs = outcome, a.GetGeneration(), a.GetDeadlineMs()
	if told, ok := a.(interface{ GetStopped() bool }); ok {
		e.stopped = told.GetStopped()
	}
	return e
}

// newDeadline sets one of a request's two fields.
func (e *event) newDeadline(rng *rand.Rand) (delayMs *int64, atMs int64) {
	ms := rng.Int64N(pick(rng, 30, 300, longestDelay.Milliseconds()))
	if rng.IntN(4) == 0 {
		ms = parked.Milliseconds()
	}
	if rng.IntN(3) == 0 {
		atMs = e.called/1e6 + ms
		e.notBefore = atMs * 1e6
		return nil, atMs
	}
	e.notBefore = e.called + ms*1e6
	return &ms, 0
}

func (l *load) newSchedule(rng *rand.Rand) (event, *pb.ScheduleRequest) {
	e := event{verb: replace, id: l.nextID(rng), called: now(), payload: fmt.Sprintf("%x", rng.Uint64())}
	req := &pb.ScheduleRequest{Queue: loadQueue, Id: e.id, Payload: []byte(e.payload), IfExists: pb.IfExists_IF_EXISTS_REPLACE}
	switch rng.IntN(4) {
	case 0:
		e.verb, req.IfExists = keep, pb.IfExists_IF_EXISTS_KEEP
	case 1:
		e.verb, req.IfExists = update, pb.IfExists_IF_EXISTS_UPDATE
	}
	req.DelayMs, req.AtMs = e.newDeadline(rng)
	return e, req
}

func (l *load) callBatch(stream pb.TimerService_BatchClient, rng *rand.Rand) {
	req, events := new(pb.BatchRequest), map[string][]event{}
	for range 1 + rng.IntN(8) {
		switch v := pick(rng, replace, replace, replace, reschedule, stop, stop, forceStop); v {
		case replace:
			e, item := l.newSchedule(rng)
			req.Schedules, events["schedules"] = append(req.Schedules, item), append(events["schedules"], e)
		case reschedule:
			e := event{verb: v, id: l.nextID(rng), called: now()}
			item := &pb.RescheduleRequest{Queue: loadQueue, Id: e.id}
			item.DelayMs, item.AtMs = e.newDeadline(rng)
			req.Reschedules, events["reschedules"] = append(req.Reschedules, item), append(events["reschedules"], e)
		default:
			e := event{verb: v, id: l.nextID(rng), called: now()}
			item := &pb.StopRequest{Queue: loadQueue, Id: e.id, Force: v == forceStop}
			req.Stops, events["stops"] = append(req.Stops, item), append(events["stops"], e)
		}
	}
	_ = stream.Send(req) // Recv reports the failure
	resp, err := stream.Recv()
	for list, events := range events {
		for i, e := range events {
			code := status.Code(err)
			for _, failed := range resp.GetErrors() {
				if failed.List == list && int(failed.Index) == i {
					code = codes.Code(failed.Code)
				}
			}
			switch {
			case code != codes.OK:
			case e.verb == reschedule:
				e = e.answered(resp.Reschedules[i].Outcome, resp.Reschedules[i])
			case e.verb == stop || e.verb == forceStop:
				e.outcome = resp.Stops[i].Outcome
			default:
				e = e.answered(resp.Schedules[i].Previous, resp.Schedules[i])
			}
			l.record(e, code)
		}
	}
}

// consume watches until the stream breaks, acks most firings, and lets a few time out.
func (l *load) consume(ctx context.Context, d *daemon) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	opened := now()
	stream, err := d.Watch(ctx, &pb.WatchRequest{Queue: loadQueue, MaxInFlight: 64, AckTimeoutMs: 500})
	if err != nil {
		return
	}
	var acking sync.WaitGroup
	defer acking.Wait()
	for resp, err := stream.Recv(); err == nil; resp, err = stream.Recv() {
		received := now()
		var receipts []*pb.Receipt
		for _, f := range resp.Firings {
			l.add(event{verb: fire, id: f.Id, called: opened, answer: received, payload: string(f.Payload), delivery: f.Delivery}.answered(0, f))
			if _, reused := l.deliveries.LoadOrStore(fmt.Sprint(f.Id, " ", f.Delivery), true); reused {
				l.t.Errorf("the delivery number of %v has been used before", f)
			}
			if i := rand.IntN(16); i >= len(handlers) || f.Attempt > 1 {
				receipts = append(receipts, receiptOf(f))
			} else {
				acking.Go(func() { l.handle(ctx, d, receiptOf(f), handlers[i]) })
			}
		}
		if len(receipts) > 0 {
			acking.Go(func() { l.ack(ctx, d, receipts) }) // or a slow ack would hide an early firing
		}
	}
}

// handlers are the calls that a consumer may make about a firing, in place of an ack.
var handlers = [][]verb{{}, {snooze}, {release, snooze}, {extend, stop, snooze, get}, {stop, reschedule, release}, {stop, extend}}

func (l *load) handle(ctx context.Context, d *daemon, r *pb.Receipt, calls []verb) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	const delayMs = 50
	for _, v := range calls {
		e := event{verb: v, id: r.Id, called: now(), generation: r.Generation, delivery: r.Delivery}
		e.notBefore = e.called + delayMs*1e6
		var failed error
		switch v {
		case snooze:
			resp, err := d.Snooze(ctx, &pb.SnoozeRequest{Queue: loadQueue, Receipt: r, DelayMs: delayMs})
			e.missing, failed = resp.GetStale(), err
		case extend:
			resp, err := d.Extend(ctx, &pb.ExtendRequest{Queue: loadQueue, Receipts: []*pb.Receipt{r}})
			e.missing, failed = len(resp.GetStale()) > 0, err
		case release:
			resp, err := d.Release(ctx, &pb.ReleaseRequest{Queue: loadQueue, Receipts: []*pb.Receipt{r}})
			e.missing, failed = len(resp.GetStale()) > 0, err
		case stop:
			resp, err := d.Stop(ctx, &pb.StopRequest{Queue: loadQueue, Id: r.Id})
			e.outcome, failed = resp.GetOutcome(), err
		case reschedule:
			resp, err := d.Reschedule(ctx, &pb.RescheduleRequest{Queue: loadQueue, Id: r.Id, DelayMs: new(int64(delayMs))})
			e, failed = e.answered(resp.GetOutcome(), resp), err
		default:
			l.get(ctx, d, r.Id)
			continue
		}
		if l.record(e, status.Code(failed)); failed != nil {
			return
		}
	}
}

func (l *load) ack(ctx context.Context, d *daemon, receipts []*pb.Receipt) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	called := now()
	resp, err := d.Ack(ctx, &pb.AckRequest{Queue: loadQueue, Receipts: receipts})
	for _, r := range receipts {
		e := event{verb: ack, id: r.Id, called: called, generation: r.Generation}
		for _, stale := range resp.GetStale() {
			e.missing = e.missing || stale.Id == r.Id && stale.Delivery == r.Delivery
		}
		l.record(e, status.Code(err))
	}
}

// awaitProgress returns once more calls have been answered, and more timers have fired.
func (l *load) awaitProgress() {
	l.t.Helper()
	answered, firings := l.count("answered"), l.count("firings")
	eventually(l.t, func(context.Context) error {
		if l.count("answered") < answered+50 || l.count("firings") < firings+5 {
			return fmt.Errorf("service has not resumed: %d answers and %d firings", l.count("answered")-answered, l.count("firings")-firings)
		}
		return nil
	})
}

// finish waits for all but the parked timers to fire, reads every id, and checks the history.
func (l *load) finish(clockError time.Duration) {
	l.t.Helper()
	l.stopCalling()
	l.calling.Wait()
	horizon := time.Now().Add(parked / 2).UnixMilli()
	eventually(l.t, func(ctx context.Context) error {
		left, err := l.daemons[0].Purge(ctx, &pb.PurgeRequest{Queue: loadQueue, Filter: &pb.Filter{DueBeforeMs: horizon}, DryRun: true})
		if left.GetRemoved() > 0 {
			return fmt.Errorf("%d timers have not been delivered", left.Removed)
		}
		return err
	})
	l.stopConsuming()
	l.consuming.Wait()

	called := now()
	timers, err := l.daemons[0].list(l.t.Context(), loadQueue)
	must(l.t, err)
	l.t.Logf("%d ids, %d of them still parked: %v", len(l.events), len(timers), l.tally)
	for id := range timers {
		if l.events[id] == nil {
			l.t.Errorf("%s exists, though every call that named it was refused", id)
		}
	}
	for id := range l.events {
		l.record(event{verb: get, id: id, called: called}.found(timers[id]), codes.OK)
	}
	must(l.t, l.check(clockError))
}
