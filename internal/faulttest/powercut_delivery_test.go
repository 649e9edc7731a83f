package faulttest

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
)

// A receipt is a firing that the simulation may answer, however late.
type receipt struct {
	name
	*pb.Receipt
}

// A delivery is what the consumer of a generation's latest firing may count on.
type delivery struct {
	number uint64
	until  time.Duration // elapsed; it is the consumer's until then, unless a call ends it
	kept   bool          // it has outlived its stream, so its timeout spends no attempt
}

func (s *simulation) deliveryOf(timer *pb.Timer) *delivery {
	return &s.generations[timer.Generation].delivery
}

// checkDelivery is given a timer that was in flight when it was last seen, and that no call has touched since.
func (s *simulation) checkDelivery(was, now *pb.Timer) {
	d := s.deliveryOf(was)
	if now.State == inFlight {
		s.check(!d.kept || s.elapsed() <= d.until, "a kept delivery has outlasted its ack timeout", now)
		return
	}
	s.check(s.elapsed() >= d.until, "a delivery ended before its ack timeout", was, now)
	if d.kept {
		s.tally["kept deliveries timed out"]++
		s.checkHandedBack(was, now)
	}
}

func (s *simulation) checkHandedBack(was, now *pb.Timer) {
	s.Helper()
	s.check(now.GetGeneration() == was.Generation && now.FailedAttempts == was.FailedAttempts && now.State != inFlight && now.State != dead,
		"not handed back with no attempt spent", was, now)
}

// endStream ends a queue's watcher, as its client or timerd would.
func (s *simulation) endStream(q string, why queue.Parting) {
	w := s.watchers[q]
	if w == nil {
		return
	}
	s.note("the stream of %s ends: %v", q, why)
	sent := map[name]*pb.Timer{}
	for _, n := range namesIn(q, "") {
		if was := s.latest(n); was.GetState() == inFlight && !s.deliveryOf(was).kept {
			sent[n] = was
			if d := s.deliveryOf(was); why == queue.Interrupted {
				d.until, d.kept = s.elapsed()+ackTimeout, true
			} else {
				d.until = 0
			}
		}
	}
	w.Part(why)
	delete(s.watchers, q)
	s.observe()
	if why == queue.Cancelled {
		for n, was := range sent {
			s.checkHandedBack(was, s.latest(n))
		}
	}
}

// stopAsPlanned shuts the node down as SIGTERM does. The power may still go first.
func (s *simulation) stopAsPlanned() {
	s.note("planned stop")
	for _, q := range queues {
		s.endStream(q, queue.Interrupted)
	}
	s.disk.cutAfter(pick(s.rng, -1, -1, s.rng.IntN(4)))
	s.shutDown()
	s.report(s.positions(allNames...))
	for _, n := range timerNames {
		if timer := s.latest(n); timer.GetState() == inFlight {
			s.handedOver[timer.Generation] = s.disk.powered() && s.elapsed() < s.deliveryOf(timer).until
		}
	}
}

// checkHandOver holds a recovered timer to the deliveries that a planned stop left.
func (s *simulation) checkHandOver(last, found *pb.Timer) {
	if found.GetState() != inFlight {
		s.check(!s.handedOver[last.GetGeneration()], "a planned restart took a delivery from its consumer", last, found)
		return
	}
	_, mayBe := s.handedOver[found.Generation]
	s.check(mayBe, "in flight after a restart that did not find it so", found)
	s.tally["deliveries kept over a restart"]++
	d := s.deliveryOf(found)
	d.until, d.kept = s.elapsed()+ackTimeout, true
	s.generations[found.Generation].outcomes = []pb.Outcome{tooLate}
}

func (s *simulation) consume(q string) {
	s.awaitPermit(q)
	paused, began := s.isPaused(q), s.elapsed()
	before, positions := map[string]*pb.Timer{}, s.positions(timerNames...)
	for _, n := range namesIn(q, "") {
		before[n.id] = s.latest(n)
	}
	firings := s.take(q)
	if len(firings) == 0 && s.freezeAt > 0 && s.settingsOf(q).GetRate() == 0 { // under a rate, awaitPermit has seen to it
		firings = s.takeOnceThawed(q)
	}
	for _, f := range firings {
		n, timer := name{q, f.Id}, before[f.Id]
		s.note("%v fired: generation %d, delivery %d", n, f.Generation, f.Delivery)
		s.check(!paused && timer.GetState() == ready, "fired while paused or not ready", timer)
		s.check(f.Generation == timer.Generation && f.DeadlineMs == timer.DeadlineMs && f.Attempt == timer.FailedAttempts+1 &&
			string(f.Payload) == string(timer.Payload) && maps.Equal(f.Headers, timer.Headers), "the firing is not of", timer)
		s.check(f.Delivery > s.lastDelivery, "the delivery number is not new", timer)
		s.lastDelivery = f.Delivery
		s.generations[f.Generation].outcomes = []pb.Outcome{tooLate}
		*s.deliveryOf(timer) = delivery{number: f.Delivery, until: began + ackTimeout}
		s.report(map[name]int{n: positions[n]})
		s.receipts = append(s.receipts[max(len(s.receipts)-12, 0):], receipt{n, receiptOf(f)})
		s.tally["firings"]++
	}
	if limited := s.checkLimits(q, sending{began, s.elapsed(), len(firings)}); len(firings) == 0 && !paused && !limited {
		for id := range before {
			s.check(s.peek(q, id).GetState() != ready, "ready and not sent", before[id])
		}
	}
}

func (s *simulation) answer() {
	if len(s.receipts) == 0 {
		return
	}
	i := s.rng.IntN(len(s.receipts))
	r, ms := s.receipts[i], pick[int64](s.rng, 0, 400, 5000)
	if s.rng.IntN(4) > 0 {
		s.receipts = slices.Delete(s.receipts, i, i+1)
	}
	if s.rng.IntN(4) == 0 { // as when a customer cancels while the job runs
		s.stopOne(r.name)
	}
	receipts := []*pb.Receipt{r.Receipt}
	req := pick(s.rng,
		&pb.BatchRequest{Acks: []*pb.AckRequest{{Queue: r.queue, Receipts: receipts}}},
		&pb.BatchRequest{Nacks: []*pb.NackRequest{{Queue: r.queue, Receipt: r.Receipt, Reason: "busy", RetryAfterMs: ms + 1, GiveUp: ms == 0}}},
		&pb.BatchRequest{Snoozes: []*pb.SnoozeRequest{{Queue: r.queue, Receipt: r.Receipt, DelayMs: ms, Payload: pick(s.rng, nil, s.payload(16))}}},
		&pb.BatchRequest{Extends: []*pb.ExtendRequest{{Queue: r.queue, Receipts: receipts}}},
		&pb.BatchRequest{Releases: []*pb.ReleaseRequest{{Queue: r.queue, Receipts: receipts}}})
	resp, was, now := s.apply(r.name, req)
	stale := isStale(resp)
	good := live(was).GetGeneration() == r.Generation && (req.Acks != nil || was.State == inFlight && s.deliveryOf(was).number == r.Delivery)
	s.check(stale != good, "a receipt was wrongly taken, or called stale", was, now)
	if stale {
		s.tally["stale receipts"]++
		s.check(proto.Equal(was, now), "a stale receipt changed", was, now)
		return
	}
	if was.State == inFlight && s.deliveryOf(was).kept {
		s.tally["kept deliveries answered"]++
	}
	switch {
	case req.Acks != nil || was.Stopped && req.Snoozes != nil:
		s.checkAcked(was, now, req.Caller)
	case req.Nacks != nil:
		attempts := cmp.Or(was.Options.GetMaxAttempts(), s.settingsOf(r.queue).GetMaxAttempts())
		givesUp := ms == 0 || attempts > 0 && was.FailedAttempts+1 >= attempts
		movedOn := repeats(was.Options) && !was.Stopped && now.Generation != was.Generation && now.Ticks == was.Ticks+1
		s.check(givesUp == (now.State == dead || movedOn), "wrongly given up, or not", was, now)
		if now.Generation == r.Generation && now.State != dead {
			s.generations[r.Generation].retryAt = s.elapsed() + time.Duration(ms+1)*time.Millisecond
		}
	case req.Snoozes != nil && ms > 0:
		s.checkArmed(was, now, now.Generation, s.wall().UnixMilli()+ms)
	case req.Extends != nil:
		s.check(proto.Equal(was, now), "Extend changed", was, now)
		s.deliveryOf(was).until = s.elapsed() + ackTimeout
	case req.Releases != nil:
		s.tally["releases"]++
		s.checkHandedBack(was, now)
	}
}

// isStale reads the reply to a batch of one receipt.
func isStale(resp *pb.BatchResponse) bool {
	switch {
	case resp.Acks != nil:
		return len(resp.Acks[0].Stale) > 0
	case resp.Nacks != nil:
		return resp.Nacks[0].Stale
	case resp.Snoozes != nil:
		return resp.Snoozes[0].Stale
	case resp.Extends != nil:
		return len(resp.Extends[0].Stale) > 0
	default:
		return len(resp.Releases[0].Stale) > 0
	}
}
