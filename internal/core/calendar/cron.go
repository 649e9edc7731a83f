package calendar

import (
	"math/bits"
	"time"
)

// A set holds small numbers, one bit for each.
type set uint64

func (s set) has(n int) bool  { return s>>uint(n)&1 != 0 }
func (s set) size() int       { return bits.OnesCount64(uint64(s)) }
func (s set) first() int      { return bits.TrailingZeros64(uint64(s)) }
func (s set) below(n int) set { return s & (1<<uint(n) - 1) }
func (s set) above(n int) set { return s &^ s.below(n+1) }

// A dayTable holds the chosen days of every kind of month: by its length, from
// 28, and by the weekday on which it starts. No cron line can tell more about one.
type dayTable [4][7]set

// add asks choose for more days of each kind of month, and keeps those that exist.
func (t *dayTable) add(choose func(length int, first time.Weekday) set) {
	for i := range t {
		for first := range t[i] {
			t[i][first] |= choose(28+i, time.Weekday(first)).above(0).below(28 + i + 1)
		}
	}
}

// A cron is the pattern that a cron line names.
type cron struct {
	seconds, minutes, hours, months set
	days                            dayTable
	// daysInYear counts the chosen days of a whole year, by its leap days and first weekday.
	daysInYear [2][7]uint16
	changes    changeRule
}

// countYears fills daysInYear, and reports whether any day is chosen.
func (c *cron) countYears() (found bool) {
	for leapDays, year := range [...]int{2001, 2004} {
		for start := range int64(7) {
			january := month{year, time.January, start}
			for m := january; m.year == year; m = m.following() {
				c.daysInYear[leapDays][january.weekday()] += uint16(c.daysOf(m).size())
			}
		}
	}
	return c.daysInYear != [2][7]uint16{}
}

func (c *cron) daysOf(m month) set {
	if !c.months.has(int(m.number)) {
		return 0
	}
	return c.days[m.length()-28][m.weekday()]
}

// wholeYear returns the number of chosen days in the year that begins with january, and the next January.
func (c *cron) wholeYear(january month) (days int, following month) {
	leapDays := january.leapDays()
	return int(c.daysInYear[leapDays][january.weekday()]), month{january.year + 1, time.January, january.start + 365 + int64(leapDays)}
}

func (c *cron) next(after int64) int64 {
	m, day, second := split(after)
	if later, ok := c.timeAfter(second); ok && c.daysOf(m).has(day) {
		return m.reading(day, later)
	}
	days := c.daysOf(m).above(day)
	for days == 0 {
		// A fifth Monday in February can be 40 years away.
		for m = m.following(); m.number == time.January; {
			n, following := c.wholeYear(m)
			if n > 0 {
				break
			}
			m = following
		}
		days = c.daysOf(m)
	}
	return m.reading(days.first(), secondOfDay(c.hours.first(), c.minutes.first(), c.seconds.first()))
}

func secondOfDay(hour, minute, second int) int { return hour*3600 + minute*60 + second }

// timeAfter returns the first chosen second of a day after the given one.
func (c *cron) timeAfter(t int) (later int, ok bool) {
	hour, minute, second := t/3600, t/60%60, t%60
	if c.hours.has(hour) {
		if seconds := c.seconds.above(second); seconds != 0 && c.minutes.has(minute) {
			return secondOfDay(hour, minute, seconds.first()), true
		}
		if minutes := c.minutes.above(minute); minutes != 0 {
			return secondOfDay(hour, minutes.first(), c.seconds.first()), true
		}
	}
	hours := c.hours.above(hour)
	return secondOfDay(hours.first(), c.minutes.first(), c.seconds.first()), hours != 0
}

// timesUpTo returns how many chosen seconds of a day are at or before the given one.
func (c *cron) timesUpTo(t int) int64 {
	hour, minute, second := t/3600, t/60%60, t%60
	minutes, seconds := c.hours.below(hour).size()*c.minutes.size(), 0
	if c.hours.has(hour) {
		minutes += c.minutes.below(minute).size()
		if c.minutes.has(minute) {
			seconds = c.seconds.below(second + 1).size()
		}
	}
	return int64(minutes*c.seconds.size() + seconds)
}

func (c *cron) count(after, through int64) (n int64) {
	m, firstDay, firstSecond := split(after)
	if c.daysOf(m).has(firstDay) {
		n -= c.timesUpTo(firstSecond)
	}
	// Count the chosen days from the first up to the last, by months and where possible by years.
	end, lastSecond := floorDiv(through, secondsPerDay)
	days := -c.daysOf(m).below(firstDay).size()
	for end >= m.start+int64(m.length()) {
		if m.number == time.January && end >= m.start+366 {
			inYear, following := c.wholeYear(m)
			days, m = days+inYear, following
		} else {
			days, m = days+c.daysOf(m).size(), m.following()
		}
	}
	lastDay, chosen := int(end-m.start)+1, c.daysOf(m)
	if chosen.has(lastDay) {
		n += c.timesUpTo(int(lastSecond))
	}
	days += chosen.below(lastDay).size()
	return n + int64(days)*int64(c.hours.size()*c.minutes.size()*c.seconds.size())
}
