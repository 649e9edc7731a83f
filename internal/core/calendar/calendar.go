// Package calendar finds the ticks of a timer that repeats by a zone's clock: on
// a cron line, or every so many days or months.
//
// When the clocks change, a fixed time of day ticks once: at the change if that
// time is skipped, and on the first pass if it is repeated. A cron line that
// steps through the hour or the day, such as "*/5 0-6 * * *", ticks on both passes.
//
// Callers hold a queue's lock, so nothing here waits for another goroutine, and
// missed ticks are counted by arithmetic.
//
// Inside the package there are two kinds of time, both in seconds. An instant
// counts from the Unix epoch. A reading is what a zone's clock shows, counted
// as if it were UTC: an instant plus the zone's offset.
package calendar

import "time"

// A pattern is an endless set of readings. It knows nothing of zones.
type pattern interface {
	// next returns the first reading after the given one.
	next(after int64) int64
	// count returns how many readings lie in (after, through], which is in order.
	count(after, through int64) int64
}

// A Schedule is an endless series of ticks. It is safe for concurrent use.
type Schedule struct {
	pattern  pattern
	zone     *zone
	fraction time.Duration // of a second, added to every tick
	changes  changeRule
}

// A changeRule says what becomes of readings that a change of the clocks skips or repeats.
type changeRule struct {
	dropSkipped bool // otherwise they make one tick, at the change
	tickTwice   bool // otherwise only the first pass ticks
}

// Next returns the first tick after t.
func (s Schedule) Next(t time.Time) time.Time {
	return s.toTime(s.next(s.toInstant(t)))
}

// Resume returns the latest tick in (last, now] and exactly how many came
// before it in that span, or else the first tick after last.
func (s Schedule) Resume(last, now time.Time) (tick time.Time, missed uint64) {
	first := s.next(s.toInstant(last))
	latest := s.latest(first, s.toInstant(now))
	return s.toTime(latest), uint64(s.count(first, latest))
}

func (s Schedule) toInstant(t time.Time) int64    { return t.Add(-s.fraction).Unix() }
func (s Schedule) toTime(instant int64) time.Time { return time.Unix(instant, int64(s.fraction)) }

// next returns the first tick after an instant.
func (s Schedule) next(after int64) int64 {
	var searched, found int64 // the last search of the pattern, which often serves many eras
	for i := s.zone.eraAt(after); ; i++ {
		era, following := s.zone.eras[i], s.zone.eras[i+1]
		start := era.start
		if era.shift < 0 && !s.changes.tickTwice {
			start -= era.shift
		}
		if from := max(after, start-1) + era.offset; from < searched || from >= found {
			searched, found = from, s.pattern.next(from)
		}
		tick := found - era.offset
		if tick < following.start {
			return tick
		}
		if tick < following.start+following.shift && !s.changes.dropSkipped {
			return following.start
		}
	}
}

// latest returns the last tick from the given one up to limit, by bisection.
func (s Schedule) latest(tick, limit int64) int64 {
	for tick < limit {
		next := s.next(tick)
		if next > limit {
			break
		}
		middle := next + (limit-next)/2
		if tick = s.next(middle); tick > limit {
			tick, limit = next, middle
		}
	}
	return tick
}

// count returns how many ticks follow the tick first, up to and including the tick last.
// It counts the readings between the two, and corrects that for each change of the clocks.
func (s Schedule) count(first, last int64) (n int64) {
	if first == last {
		return 0
	}
	eras := s.zone.eras[s.zone.eraAt(first) : s.zone.eraAt(last)+1]
	if from, to := first+eras[0].offset, last+eras[len(eras)-1].offset; from <= to {
		n = s.pattern.count(from, to)
	} else {
		n = -s.pattern.count(to, from)
	}
	for _, era := range eras[1:] {
		// The clocks jump from old to current.
		current := era.start + era.offset
		old := current - era.shift
		switch {
		case era.shift < 0 && s.changes.tickTwice:
			n += s.pattern.count(current-1, old-1)
		case era.shift > 0 && s.changes.dropSkipped:
			n -= s.pattern.count(old-1, current-1)
		case era.shift > 0:
			n -= max(s.pattern.count(old-1, current)-1, 0)
		}
	}
	return n
}
