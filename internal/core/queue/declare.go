package queue

import (
	"cmp"
	"math"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/calendar"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/refusal"
)

// A deadline is an instant in wall time if clock is record.Wall, and otherwise in log time.
type deadline struct {
	at    int64
	clock record.Flags
}

func (tx *txn) after(p *partition, ms int64) deadline {
	return deadline{at: tx.now + p.origin + ms*millisecond}
}

// wallTime and logTime take log time minus engine time.
func (tx *txn) wallTime(origin int64, d deadline) int64 {
	return tx.logTime(origin, d) - origin + tx.offset
}

func (tx *txn) logTime(origin int64, d deadline) int64 {
	if d.clock == record.Wall {
		return d.at - tx.offset + origin
	}
	return d.at
}

var errNoDeadline = refusal.Invalid("set one of delay_ms and at_ms")

// requested reads the deadline of a request, or returns errNoDeadline.
func (tx *txn) requested(origin int64, delayMs *int64, atMs int64) (deadline, *refusal.Error) {
	switch {
	case delayMs != nil && atMs != 0:
		return deadline{}, refusal.Invalid("set only one of delay_ms and at_ms")
	case delayMs != nil:
		if *delayMs > horizonMs {
			return deadline{}, refusal.Invalid("delay_ms is %d; the limit is %d (100 years)", *delayMs, int64(horizonMs))
		}
		return deadline{at: tx.now + origin + max(*delayMs, min(earliestMs-tx.wallMs(tx.now), 0))*millisecond}, nil
	case atMs != 0:
		return deadline{atMs * millisecond, record.Wall}, tx.checkInstant("at_ms", atMs)
	}
	return deadline{}, errNoDeadline
}

// A declaration is the timer that a Schedule asks for.
type declaration struct {
	due      deadline
	priority record.Flags
	details  *record.Details // nil for a plain timer, and good until the next declaration
	onTick   bool            // due is a tick with its jitter, and no deadline that the caller gave
	noTick   bool            // its bounds leave it nothing to fire
}

// declare checks a request, and works out its first deadline.
func (tx *txn) declare(origin int64, req *pb.ScheduleRequest) (decl declaration, err *refusal.Error) {
	if req.IfExists < 0 || req.IfExists > pb.IfExists_IF_EXISTS_ONCE {
		return decl, refusal.Invalid("if_exists %d is not one of KEEP, REPLACE, UPDATE and ONCE", req.IfExists)
	}
	if err := tx.n.limits.checkPayload(req.Payload); err != nil {
		return decl, err
	}
	decl.due, err = tx.requested(origin, req.DelayMs, req.AtMs)
	if req.Options == nil && len(req.Headers) == 0 {
		return decl, err
	}
	if refused := cmp.Or(tx.checkOptions(req.Options), checkNewPeriod(req.Options), tx.readHeaders(req.Headers)); refused != nil {
		return decl, refused
	}
	d := &tx.declared
	*d = record.Details{Options: tx.optionsOf(req.Options)}
	decl.details, decl.priority = d, record.Flags(req.Options.GetPriority())
	if d.Repeats() && (err == nil || err == errNoDeadline) {
		return decl, tx.firstTick(origin, req, &decl, err == nil)
	}
	if d.JitterMs != 0 {
		d.Tick = tx.logTime(origin, decl.due)
		decl.due.at += jitterOf(req.Queue, req.Id, &d.Options)
	}
	return decl, err
}

// firstTick brings a repeating timer's first deadline within its bounds, or chooses one if none was given.
func (tx *txn) firstTick(origin int64, req *pb.ScheduleRequest, decl *declaration, given bool) *refusal.Error {
	d := decl.details
	isTick := given
	if !given {
		decl.due = deadline{at: tx.now + origin}
		if d.NotBeforeMs != 0 && d.Cron == "" {
			decl.due, isTick = deadline{d.NotBeforeMs * millisecond, record.Wall}, true
		}
	}
	if err := tx.anchor(origin, &decl.due, d); err != nil {
		return err
	}
	s, err := tx.seriesOf(origin, req.Queue, req.Id, d)
	if err != nil {
		return refusal.Invalid("%v", err)
	}
	start := tx.wallTime(origin, decl.due) - s.toWall
	tick := s.from(start, s.notBefore)
	if !isTick {
		tick = s.next(start)
	} else if !given {
		tick = s.from(start, s.now)
	}
	if err := checkJitter(&s, tick, d); err != nil {
		return err
	}
	if due := s.deadlineFor(tick, d); tick == start {
		decl.due.at += s.jitter // on the clock that it was given by
	} else {
		decl.due = due
	}
	decl.onTick = d.JitterMs != 0 && (!given || tick != start)
	decl.noTick = !s.has(max(tick, s.now), d)
	return nil
}

// anchor makes a timer that repeats by days or months do so at the clock time of due.
func (tx *txn) anchor(origin int64, due *deadline, d *record.Details) *refusal.Error {
	if d.EveryDays == 0 && d.EveryMonths == 0 {
		return nil
	}
	// An anchor has whole milliseconds, and rounding up is never early.
	ms := (tx.wallTime(origin, *due) + millisecond - 1) / millisecond
	anchor, err := calendar.AnchorAt(time.UnixMilli(ms), d.Zone)
	if err != nil {
		return refusal.Invalid("%v", err)
	}
	*due, d.Anchor = deadline{ms * millisecond, record.Wall}, int64(anchor)
	return nil
}

// checkJitter goes by the shortest gap among a cron's next few ticks.
func checkJitter(s *series, tick int64, d *record.Details) *refusal.Error {
	if d.JitterMs == 0 {
		return nil
	}
	const dayMs = 24 * 3600 * 1000
	periodMs := d.EveryMs + (d.EveryDays+28*d.EveryMonths)*dayMs
	if d.Cron != "" {
		periodMs, tick = math.MaxInt64, s.next(tick)
		for range 16 {
			next := s.next(tick)
			if next <= tick { // it is past what 64 bits can hold
				break
			}
			periodMs, tick = min(periodMs, (next-tick)/millisecond), next
		}
	}
	if d.JitterMs >= periodMs {
		return refusal.Invalid("jitter_ms is %d; it must be less than the time between ticks, %d", d.JitterMs, periodMs)
	}
	return nil
}

// Preview returns when a timer would fire.
func (n *Node) Preview(req *pb.PreviewRequest) (*pb.PreviewResponse, *refusal.Error) {
	const defaultCount, maxCount = 5, 1000
	if req.Schedule == nil {
		return nil, refusal.Invalid("schedule is required")
	}
	if req.Count > maxCount {
		return nil, refusal.Invalid("count is %d; the limit is %d", req.Count, maxCount)
	}
	tx := n.begin()
	defer tx.end()
	origin := tx.offset // so that log time is wall time
	decl, err := tx.declare(origin, req.Schedule)
	if err != nil || decl.noTick {
		return new(pb.PreviewResponse), err
	}
	d := decl.details
	if d == nil || !d.Repeats() {
		return &pb.PreviewResponse{TicksMs: []int64{decl.due.at / millisecond}}, nil
	}
	s, _ := tx.seriesOf(origin, req.Schedule.Queue, req.Schedule.Id, d) // declare has just done so
	first := decl.due.at - s.jitter
	ticks := s.list(first, d, 1)
	second, _ := s.resume(s.next(first))
	return &pb.PreviewResponse{TicksMs: append(ticks, s.list(second, d, int(cmp.Or(req.Count, defaultCount))-1)...)}, nil
}
