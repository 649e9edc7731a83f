package queue

import (
	"cmp"
	"math"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/timerd/timerd/internal/core/calendar"
	"github.com/timerd/timerd/internal/core/record"
)

// A series is the ticks of a repeating timer. Its times are wall time if it follows the calendar, and otherwise log time.
type series struct {
	period   int64 // zero if it follows the calendar
	calendar calendar.Schedule

	toWall           int64 // what to add to its times to get wall time
	now              int64
	notBefore, until int64
	jitter           int64
}

// seriesOf fails for a period that is not valid, or whose zone this machine lacks. origin is log time minus engine time.
func (tx *txn) seriesOf(origin int64, queue, id string, d *record.Details) (s series, err error) {
	switch anchor := calendar.Anchor(d.Anchor); {
	case d.Cron != "":
		s.calendar, err = calendar.Parse(d.Cron, d.Zone)
	case d.EveryDays != 0:
		s.calendar, err = calendar.EveryDays(d.EveryDays, anchor, d.Zone)
	case d.EveryMonths != 0:
		s.calendar, err = calendar.EveryMonths(d.EveryMonths, anchor, d.Zone)
	default:
		s.period, s.toWall = d.EveryMs*millisecond, tx.offset-origin
	}
	s.now, s.jitter = tx.now+tx.offset-s.toWall, jitterOf(queue, id, &d.Options)
	s.notBefore, s.until = math.MinInt64, math.MaxInt64
	if d.NotBeforeMs != 0 {
		s.notBefore = d.NotBeforeMs*millisecond - s.toWall
	}
	if d.UntilMs != 0 { // to the end of that millisecond, as the API rounds ticks down
		s.until = (d.UntilMs+1)*millisecond - 1 - s.toWall
	}
	return s, err
}

// jitterOf is how much later than its ticks a timer fires. It is part of the stored format.
func jitterOf(queue, id string, o *record.Options) int64 {
	if o.JitterMs == 0 {
		return 0
	}
	most := min(o.JitterMs, cmp.Or(o.MaxDelayMs, o.JitterMs))
	return int64(xxh3.HashStringSeed(queue, xxh3.HashString(id))%uint64(most+1)) * millisecond
}

// from returns the first tick at or after a time, counting from a tick that may be before it.
func (s *series) from(tick, least int64) int64 {
	switch {
	case tick >= least:
		return tick
	case s.period != 0:
		return tick + (least-tick+s.period-1)/s.period*s.period
	}
	return s.calendar.Next(time.Unix(0, least-1)).UnixNano()
}

// next returns the tick after one, which may be past the end.
func (s *series) next(tick int64) int64 { return s.from(tick, max(tick+1, s.notBefore)) }

// resume returns the latest tick from first on that is already due, or else first, and how many that skips.
func (s *series) resume(first int64) (tick, missed int64) {
	latest := min(s.now-s.jitter, s.until)
	switch {
	case first >= latest:
		return first, 0
	case s.period != 0:
		missed = (latest - first) / s.period
		return first + missed*s.period, missed
	}
	later, skipped := s.calendar.Resume(time.Unix(0, first), time.Unix(0, latest))
	if later.UnixNano() > latest {
		return first, 0
	}
	return later.UnixNano(), int64(skipped) + 1
}

// has reports whether a tick is within the bounds, for a timer that has had so many.
func (s *series) has(tick int64, d *record.Details) bool {
	return tick <= s.until && (d.MaxTicks == 0 || d.Ticks < d.MaxTicks)
}

// deadlineFor returns when a tick fires, and notes it in d if that is later.
func (s *series) deadlineFor(tick int64, d *record.Details) deadline {
	if d.Tick = 0; s.jitter != 0 {
		d.Tick = tick
	}
	if s.period != 0 {
		return deadline{at: tick + s.jitter}
	}
	return deadline{tick + s.jitter, record.Wall}
}

// following returns the first tick that is still to come once the present firing is over.
func (s *series) following(tick int64, d *record.Details) int64 {
	if d.ExtraRun != 0 {
		return s.from(tick, s.notBefore)
	}
	return s.next(tick)
}

// list returns when up to count ticks fire, from first on, as the API gives times. It counts them in d.
func (s *series) list(first int64, d *record.Details, count int) (ms []int64) {
	for tick := first; len(ms) < count && s.has(tick, d) && tick-s.now < horizonMs*millisecond; tick = s.next(tick) {
		ms = append(ms, (tick+s.jitter+s.toWall)/millisecond)
		d.Ticks++
	}
	return ms
}

// tickOf returns the tick that a timer's generation stands for, in its series' time.
func (tx *txn) tickOf(tb *table, t *timer, d *record.Details) int64 {
	switch {
	case d.Tick != 0:
		return d.Tick
	case d.ByCalendar():
		return tx.deadlineOf(tb, t) + tx.offset
	default:
		return tx.deadlineOf(tb, t) + tb.p.origin
	}
}

// tickMs is tickOf as the API gives times.
func (tx *txn) tickMs(tb *table, t *timer, d *record.Details) int64 {
	if d.ByCalendar() || t.Value.ended() {
		return tx.tickOf(tb, t, d) / millisecond
	}
	return tx.wallMs(tx.tickOf(tb, t, d) - tb.p.origin)
}

// tickCount is 1 if the present firing is a tick.
func tickCount(d *record.Details) int64 {
	if d.Repeats() {
		return 1 - min(d.ExtraRun, 1)
	}
	return 0
}

// repeat arms the latest tick that has passed since the timer's own, or else the next.
// It changes nothing, and reports false, if no tick is left.
func (tx *txn) repeat(tb *table, t *timer, d *record.Details) bool {
	s, err := tx.seriesOf(tb.p.origin, tb.s.q.name, tb.idOf(t), d)
	if err != nil { // this machine lacks a zone that another had
		d.LastError, d.LastCause = err.Error(), causeNack
		tx.bury(tb, t, d)
		return true
	}
	next := record.Details{Options: d.Options, Progress: d.Progress, Failures: d.Failures}
	next.Ticks += tickCount(d)
	tick := s.following(tx.tickOf(tb, t, d), d)
	if !s.has(tick, &next) {
		return false
	}
	tick, next.Missed = s.resume(tick)
	due := s.deadlineFor(tick, &next)
	tx.update(tb, t, record.Status{
		Generation: tx.newGeneration(tb, t), Deadline: due.at, Flags: t.Value.flags&record.Priority | due.clock, Details: tx.encode(&next),
	})
	return true
}

// nextTicks is for Get.
func (tx *txn) nextTicks(k *key) []int64 {
	const count = 5
	d := k.detailsOf(k.t)
	if !d.Repeats() || k.t.Value.has(record.Stopped|record.Dead) {
		return nil
	}
	s, err := tx.seriesOf(k.p.origin, k.s.q.name, k.id, &d)
	if err != nil {
		return nil
	}
	d.Ticks += tickCount(&d)
	first, _ := s.resume(s.following(tx.tickOf(k.table, k.t, &d), &d))
	return s.list(first, &d, count)
}
