package calendar

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// Years in which a zone's clocks do something unusual.
var oddYears = []struct {
	zone string
	year int
}{
	{"America/New_York", 2027}, {"America/New_York", 1969}, {"Europe/Dublin", 2096}, {"America/Santiago", 2028},
	{"America/Havana", 2040},      // at midnight
	{"Australia/Lord_Howe", 2028}, // by half an hour
	{"Antarctica/Troll", 2028},    // by two hours
	{"Africa/Casablanca", 2025},
	{"Asia/Kathmandu", 1985},    // by a quarter of an hour
	{"Pacific/Apia", 2011},      // 30 December is skipped
	{"Pacific/Kwajalein", 1969}, // 23 hours are repeated
	{"UTC", 2100},
}

const glance = 15 * time.Minute

// shown returns what t's clock shows, labelled as UTC.
func shown(t time.Time) time.Time {
	return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), time.UTC)
}

// watchClock finds the ticks of 13 months by looking at a clock every quarter of an hour.
func watchClock(start time.Time, rule changeRule, matches func(time.Time) bool) (ticks []time.Time) {
	furthest := shown(start)
	for t, end := start.Add(glance), start.AddDate(1, 1, 0); t.Before(end); t = t.Add(glance) {
		now := shown(t)
		due := matches(now) && (now.After(furthest) || rule.tickTwice)
		for furthest.Before(now) {
			furthest = furthest.Add(glance)
			due = due || matches(furthest) && !rule.dropSkipped
		}
		if due {
			ticks = append(ticks, t)
		}
	}
	return ticks
}

// agreesWith checks Next and Resume against a list of all the ticks after start.
func agreesWith(t *testing.T, name string, s Schedule, start time.Time, ticks []time.Time) {
	t.Helper()
	last := start
	for _, want := range ticks {
		if got := s.Next(last); !got.Equal(want) {
			t.Fatalf("%s: after %v comes %v, want %v", name, last, got.In(want.Location()), want)
		}
		last = want
	}
	r := rand.New(rand.NewPCG(1, uint64(len(ticks))))
	moments := []time.Time{start}
	for range 20 {
		moments = append(moments, pick(r, ticks...).Add(pick(r, -1, 0, 1, 100*time.Hour)))
	}
	if _, change := start.ZoneBounds(); !change.IsZero() {
		for range 3 {
			for _, minutes := range []time.Duration{-50, -20, 0, 20, 50, 70} {
				moments = append(moments, change.Add(minutes*time.Minute))
			}
			_, change = change.ZoneBounds()
		}
	}
	moments = slices.DeleteFunc(moments, func(m time.Time) bool { return m.Before(start) || !m.Before(last) })
	upTo := func(m time.Time) int {
		n, _ := slices.BinarySearchFunc(ticks, m.Add(1), time.Time.Compare)
		return n
	}
	for _, from := range moments {
		for _, now := range moments {
			missed := max(upTo(now)-upTo(from)-1, 0)
			want := ticks[upTo(from)+missed]
			if got, n := s.Resume(from, now); !got.Equal(want) || n != uint64(missed) {
				t.Fatalf("%s: from %v to %v resumed at %v with %d missed, want %v with %d", name, from, now, got, n, want, missed)
			}
		}
	}
}

func inOddYears(t *testing.T, test func(t *testing.T, zone string, start time.Time)) {
	t.Parallel()
	for _, odd := range oddYears {
		t.Run(fmt.Sprint(odd.zone, "/", odd.year), func(t *testing.T) {
			location, err := time.LoadLocation(odd.zone)
			if err != nil {
				t.Fatal(err)
			}
			test(t, odd.zone, time.Date(odd.year, 1, 1, 12, 0, 0, 0, location))
		})
	}
}

func TestCronMatchesSomeoneWatchingTheClock(t *testing.T) {
	fixed, stepping, hourly := changeRule{}, changeRule{tickTwice: true}, changeRule{tickTwice: true, dropSkipped: true}
	inOddYears(t, func(t *testing.T, zone string, start time.Time) {
		for _, test := range []struct {
			line    string
			rule    changeRule
			matches func(time.Time) bool
		}{
			{"0 0 * * *", fixed, func(c time.Time) bool { return c.Hour() == 0 && c.Minute() == 0 }},
			{"15,45 1,2,23 * * *", fixed, func(c time.Time) bool { return c.Minute()%30 == 15 && slices.Contains([]int{1, 2, 23}, c.Hour()) }},
			{"0,30 0-3 30 * SUN", fixed, func(c time.Time) bool {
				return c.Minute()%30 == 0 && c.Hour() <= 3 && (c.Day() == 30 || c.Weekday() == time.Sunday)
			}},
			{"*/15 23-2 * * *", stepping, func(c time.Time) bool { return c.Hour() == 23 || c.Hour() <= 2 }},
			{"0 */2 * MAR-NOV *", stepping, func(c time.Time) bool { return c.Minute() == 0 && c.Hour()%2 == 0 && c.Month() >= 3 && c.Month() <= 11 }},
			{"45 * * * *", hourly, func(c time.Time) bool { return c.Minute() == 45 }},
			{"*/15 * * * SUNL", hourly, func(c time.Time) bool { return c.Weekday() == time.Sunday && c.AddDate(0, 0, 7).Month() != c.Month() }},
		} {
			agreesWith(t, test.line, mustParse(t, test.line, zone), start, watchClock(start, test.rule, test.matches))
		}
	})
}

// walkDays finds the ticks of four years by turning over a calendar one day at a time.
func walkDays(anchor time.Time, location *time.Location, chosen func(day time.Time, days, months int) bool) (ticks []time.Time) {
	months := 0
	for days := range 4 * 366 {
		day := anchor.AddDate(0, 0, days)
		if days > 0 && day.Day() == 1 {
			months++
		}
		if !chosen(day, days, months) {
			continue
		}
		// The tick is when the clock first shows that time, or a later one.
		tick := day.Add(-15 * time.Hour).In(location)
		for shown(tick).Before(day) {
			tick = tick.Add(glance)
		}
		if len(ticks) == 0 || tick.After(ticks[len(ticks)-1]) {
			ticks = append(ticks, tick)
		}
	}
	return ticks
}

func TestDaysAndMonthsMatchSomeoneTurningOverACalendar(t *testing.T) {
	inOddYears(t, func(t *testing.T, zone string, start time.Time) {
		for _, first := range []string{"01-31T09:00:00.25", "01-30T00:00:00", "03-14T02:30:00", "02-28T23:45:00", "10-01T02:15:00", "11-07T01:30:00"} {
			clock := instant(t, fmt.Sprintf("%d-%sZ", start.Year(), first))
			anchor := Anchor(clock.UnixMilli())
			for _, n := range []int{1, 14} {
				s, err := EveryDays(int64(n), anchor, zone)
				if err != nil {
					t.Fatal(err)
				}
				agreesWith(t, fmt.Sprint(n, " days from ", first), s, start, walkDays(clock, start.Location(), func(_ time.Time, days, _ int) bool { return days%n == 0 }))
			}
			for _, n := range []int{1, 5, 12} {
				s, err := EveryMonths(int64(n), anchor, zone)
				if err != nil {
					t.Fatal(err)
				}
				agreesWith(t, fmt.Sprint(n, " months from ", first), s, start, walkDays(clock, start.Location(), func(day time.Time, _, months int) bool {
					endsShort := day.Day() < clock.Day() && day.AddDate(0, 0, 1).Day() == 1
					return months%n == 0 && (day.Day() == clock.Day() || endsShort)
				}))
			}
		}
	})
}

func TestAnAnchorKeepsItsClockTime(t *testing.T) {
	for _, test := range []struct{ first, second string }{
		{"2027-02-28T09:00:00.001-05:00", "2027-03-28T09:00:00.001-04:00"},
		{"2027-11-07T01:30:00-04:00", "2027-12-07T01:30:00-05:00"},
		{"2027-11-07T01:30:00-05:00", "2027-12-07T01:30:00-05:00"},
	} {
		anchor, err := AnchorAt(instant(t, test.first), "America/New_York")
		if err != nil {
			t.Fatal(err)
		}
		s, _ := EveryMonths(1, anchor, "America/New_York")
		if got := s.Next(instant(t, test.first)); !got.Equal(instant(t, test.second)) {
			t.Errorf("after %s comes %v, want %s", test.first, got, test.second)
		}
	}
}

func TestImpossiblePeriodsAreRefused(t *testing.T) {
	for _, every := range []func(int64, Anchor, string) (Schedule, error){EveryDays, EveryMonths} {
		for n, zone := range map[int64]string{-1: "", 0: "", MaxDays + 1: "", 1: "Mars/Olympus"} {
			if _, err := every(n, 0, zone); err == nil {
				t.Errorf("a period of %d in %q was accepted", n, zone)
			}
		}
	}
}
