package calendar

import (
	"fmt"
	"time"
)

// The longest periods, which are 100 years.
const (
	MaxDays   = 36_500
	MaxMonths = 1_200
)

// An Anchor is the date and time of a series' first tick as the zone's clock
// shows it, in milliseconds from 1970-01-01 00:00 on that clock.
//
// It is not an instant, because no instant stands for 02:30 on a day that skips
// it, and because 09:00 should stay 09:00 when a country changes its rules.
type Anchor int64

// AnchorAt returns what the zone's clock shows at t.
func AnchorAt(t time.Time, zone string) (Anchor, error) {
	z, err := findZone(zone)
	if err != nil {
		return 0, err
	}
	return Anchor(t.UnixMilli() + 1000*offsetAt(t.In(z.location))), nil
}

// EveryDays ticks at the anchor, and at its time of day on every nth day after it.
func EveryDays(n int64, anchor Anchor, zone string) (Schedule, error) {
	if n < 1 || n > MaxDays {
		return Schedule{}, fmt.Errorf("every_days is %d; it must be from 1 to %d", n, MaxDays)
	}
	first, ms := floorDiv(int64(anchor), 1000)
	return anchored(everyDays{first, n * secondsPerDay}, ms, zone)
}

// EveryMonths ticks at the anchor, and at its day and time in every nth month
// after it. A month that is too short for that day ticks on its last.
func EveryMonths(n int64, anchor Anchor, zone string) (Schedule, error) {
	if n < 1 || n > MaxMonths {
		return Schedule{}, fmt.Errorf("every_months is %d; it must be from 1 to %d", n, MaxMonths)
	}
	first, ms := floorDiv(int64(anchor), 1000)
	m, day, second := split(first)
	return anchored(everyMonths{m, day, second, int(n)}, ms, zone)
}

func anchored(p pattern, ms int64, zone string) (Schedule, error) {
	z, err := findZone(zone)
	return Schedule{pattern: p, zone: z, fraction: time.Duration(ms) * time.Millisecond}, err
}

type everyDays struct{ first, period int64 }

// upTo returns how many of the pattern's readings are at or before the given one.
func (e everyDays) upTo(reading int64) int64 {
	if reading < e.first {
		return 0
	}
	return (reading-e.first)/e.period + 1
}

func (e everyDays) next(after int64) int64           { return e.first + e.upTo(after)*e.period }
func (e everyDays) count(after, through int64) int64 { return e.upTo(through) - e.upTo(after) }

type everyMonths struct {
	first       month
	day, second int
	period      int
}

// upTo returns how many of the pattern's readings are at or before the given one.
func (e everyMonths) upTo(reading int64) int {
	m, _, _ := split(reading)
	months := (m.year-e.first.year)*12 + int(m.number-e.first.number)
	if reading < e.in(m) {
		months--
	}
	if months < 0 {
		return 0
	}
	return months/e.period + 1
}

func (e everyMonths) in(m month) int64 { return m.reading(min(e.day, m.length()), e.second) }

func (e everyMonths) next(after int64) int64 {
	number := e.first.number + time.Month(e.upTo(after)*e.period)
	m, _, _ := split(time.Date(e.first.year, number, 1, 0, 0, 0, 0, time.UTC).Unix())
	return e.in(m)
}

func (e everyMonths) count(after, through int64) int64 { return int64(e.upTo(through) - e.upTo(after)) }
