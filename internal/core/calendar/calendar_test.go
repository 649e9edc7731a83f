package calendar

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"
)

func mustParse(t *testing.T, expression, zone string) Schedule {
	t.Helper()
	s, err := Parse(expression, zone)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func instant(t *testing.T, text string) time.Time {
	t.Helper()
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t.Fatal(err)
	}
	return at
}

func TestTicks(t *testing.T) {
	for _, test := range []struct{ name, expression, zone, startAndTicks string }{
		{"five fields", "*/20 9 * * *", "", "2027-01-01T09:20:00Z 2027-01-01T09:40:00Z 2027-01-02T09:00:00Z"},
		{"six fields", "*/45 * * * * *", "", "2027-01-01T00:00:44.999999999Z 2027-01-01T00:00:45Z 2027-01-01T00:01:00Z"},
		{"as typed", " 0\t9  * * mon-FRI\r\n", " Asia/Kolkata\n", "2027-01-01T10:00:00+05:30 2027-01-04T09:00:00+05:30"},
		{"shorthand", "@weekly", "UTC", "2027-01-01T00:00:00Z 2027-01-03T00:00:00Z"},
		{"Sunday as 7", "0 0 * * 7", "", "2027-01-01T00:00:00Z 2027-01-03T00:00:00Z"},
		{"either day field", "0 0 13 * FRI", "", "2027-01-07T00:00:00Z 2027-01-08T00:00:00Z 2027-01-13T00:00:00Z"},
		{"short months", "0 0 31 * *", "", "2027-01-31T00:00:00Z 2027-03-31T00:00:00Z 2027-05-31T00:00:00Z"},
		{"eight years to a leap day", "0 0 29 2 *", "Europe/Berlin", "2096-03-01T00:00:00Z 2104-02-29T00:00:00+01:00"},
		{"a skipped time", "30 2 * * *", "America/New_York", "2027-03-13T02:30:00-05:00 2027-03-14T03:00:00-04:00 2027-03-15T02:30:00-04:00"},
		{"a repeated time", "30 1 * * *", "America/New_York", "2027-11-06T01:30:00-04:00 2027-11-07T01:30:00-04:00 2027-11-08T01:30:00-05:00"},
		{"from the second pass", "30 1 * * *", "America/New_York", "2027-11-07T01:10:00-05:00 2027-11-08T01:30:00-05:00"},
		{"hourly, clocks back", "30 * * * *", "Europe/Berlin", "2027-10-31T02:30:00+02:00 2027-10-31T02:30:00+01:00 2027-10-31T03:30:00+01:00"},
		{"hourly, clocks on", "30 * * * *", "Europe/Berlin", "2027-03-28T01:30:00+01:00 2027-03-28T03:30:00+02:00"},
		{"half an hour skipped", "15 2 * * *", "Australia/Lord_Howe", "2027-10-02T02:15:00+10:30 2027-10-03T02:30:00+11:00 2027-10-04T02:15:00+11:00"},
		{"half an hour repeated", "45 1 * * *", "Australia/Lord_Howe", "2027-04-03T01:45:00+11:00 2027-04-04T01:45:00+11:00 2027-04-05T01:45:00+10:30"},
		{"midnight skipped", "@daily", "America/Havana", "2023-03-11T00:00:00-05:00 2023-03-12T01:00:00-04:00 2023-03-13T00:00:00-04:00"},
		{"midnight repeated", "@daily", "America/Havana", "2023-11-04T00:00:00-04:00 2023-11-05T00:00:00-04:00 2023-11-06T00:00:00-05:00"},
		{"a day skipped", "0 12 * * *", "Pacific/Apia", "2011-12-29T12:00:00-10:00 2011-12-31T00:00:00+14:00 2011-12-31T12:00:00+14:00"},
		{"steps through a repeated hour", "*/30 0-6 * * *", "America/New_York", "2027-11-07T01:30:00-04:00 2027-11-07T01:00:00-05:00 2027-11-07T01:30:00-05:00 2027-11-07T02:00:00-05:00"},
		{"the same step from zero", "0/30 1 * * *", "America/New_York", "2027-11-07T01:30:00-04:00 2027-11-07T01:00:00-05:00"},
		{"every other hour, repeated", "0 */2 * * *", "Europe/Berlin", "2027-10-31T02:00:00+02:00 2027-10-31T02:00:00+01:00 2027-10-31T04:00:00+01:00"},
		{"listed times, repeated", "0,30 0-6 * * *", "America/New_York", "2027-11-07T01:30:00-04:00 2027-11-07T02:00:00-05:00"},
		{"a step round the weekend", "0 0 * * SAT-TUE/2", "", "2027-01-01T00:00:00Z 2027-01-02T00:00:00Z 2027-01-04T00:00:00Z 2027-01-09T00:00:00Z"},
		{"a step round midnight", "0 21-3/3 * * *", "", "2027-01-01T21:00:00Z 2027-01-02T00:00:00Z 2027-01-02T03:00:00Z 2027-01-02T21:00:00Z"},
		{"last day", "0 0 L * *", "", "2028-01-31T00:00:00Z 2028-02-29T00:00:00Z 2028-03-31T00:00:00Z"},
		{"before the last day", "0 0 L-3 * ?", "", "2027-01-01T00:00:00Z 2027-01-28T00:00:00Z 2027-02-25T00:00:00Z"},
		{"nearest working day", "0 0 15W * *", "", "2027-04-15T00:00:00Z 2027-05-14T00:00:00Z 2027-06-15T00:00:00Z"},
		{"last working day", "0 0 lw * *", "", "2027-01-01T00:00:00Z 2027-01-29T00:00:00Z 2027-02-26T00:00:00Z"},
		{"last Friday", "0 0 * * 5L", "", "2027-01-01T00:00:00Z 2027-01-29T00:00:00Z 2027-02-26T00:00:00Z"},
		{"first Monday", "0 0 0 ? * MON#1", "", "2027-01-01T00:00:00Z 2027-01-04T00:00:00Z 2027-02-01T00:00:00Z"},
		{"forty years to a fifth Sunday", "0 0 * FEB SUN#5", "", "2088-02-29T00:00:00Z 2128-02-29T00:00:00Z"},
		{"whole names", "0 0 * Sept-october monday,Thurs", "europe/berlin", "2027-01-01T00:00:00Z 2027-09-02T00:00:00+02:00 2027-09-06T00:00:00+02:00"},
		{"a step of the whole field", "*/60 */24 * * *", "utc", "2027-01-01T00:00:00Z 2027-01-02T00:00:00Z"},
		{"a shorthand in capitals", "@DAILY", "America/New York", "2027-01-01T00:00:00Z 2027-01-01T00:00:00-05:00"},
		{"the end of a far leap year", "0 12 * * *", "Europe/Berlin", "2040-12-30T12:00:00+01:00 2040-12-31T12:00:00+01:00 2041-01-01T12:00:00+01:00"},
	} {
		t.Run(test.name, func(t *testing.T) {
			if err := Check(test.expression, test.zone); err != nil {
				t.Error(err)
			}
			s, times := mustParse(t, test.expression, test.zone), strings.Fields(test.startAndTicks)
			for i, want := range times[1:] {
				if got := s.Next(instant(t, times[i])); !got.Equal(instant(t, want)) {
					t.Errorf("after %s comes %v, want %s", times[i], got.In(s.zone.location), want)
				}
			}
		})
	}
}

func TestResumeFindsTheLatestTickAndCountsTheRest(t *testing.T) {
	const last = "2027-01-01T00:00:00Z"
	for _, test := range []struct {
		expression, zone, now, tick string
		missed                      uint64
	}{
		{"@hourly", "", "2026-12-31T00:00:00Z", "2027-01-01T01:00:00Z", 0},
		{"@hourly", "", "2027-01-01T00:59:59Z", "2027-01-01T01:00:00Z", 0},
		{"@hourly", "", "2027-01-01T01:59:59Z", "2027-01-01T01:00:00Z", 0},
		{"@hourly", "", "2027-01-01T02:00:00Z", "2027-01-01T02:00:00Z", 1},
		{"* * * * *", "", "2027-01-04T00:00:30Z", "2027-01-04T00:00:00Z", 72*60 - 1},
		{"* * * * * *", "", "2027-01-01T01:00:00.5Z", "2027-01-01T01:00:00Z", 3599},
		{"* * * * * *", "Europe/Berlin", "2057-01-01T00:00:07.5Z", "2057-01-01T00:00:07Z", (30*365+8)*86400 + 6},
		{"* * 3 1 * *", "", "2057-06-20T00:00:00Z", "2057-06-01T03:59:59Z", 366*3600 - 1},
		{"30 2 * * *", "America/New_York", "2127-01-01T00:00:00Z", "2126-12-31T02:30:00-05:00", 36524 - 1},
		{"0 0 29 2 *", "", "2127-01-01T00:00:00Z", "2124-02-29T00:00:00Z", 23},
	} {
		tick, missed := mustParse(t, test.expression, test.zone).Resume(instant(t, last), instant(t, test.now))
		if !tick.Equal(instant(t, test.tick)) || missed != test.missed {
			t.Errorf("%+v: got %v, with %d missed", test, tick, missed)
		}
	}
}

func TestCachedLinesAllocateNothing(t *testing.T) {
	expression, zone, now := strings.Clone("0 9 * * MON"), strings.Clone("Europe/Berlin"), time.Now()
	if allocs := testing.AllocsPerRun(100, func() {
		if err := Check(expression, zone); err != nil {
			t.Fatal(err)
		}
		s, _ := Parse(expression, zone)
		s.Resume(now.AddDate(-1, 0, 0), now)
	}); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func TestASlowCacheMissHoldsUpNobody(t *testing.T) {
	c := cache[int]{limit: 3}
	// While this value is being built, others are built, cleared out and found.
	_, _ = c.get("slow", func(string) (int, error) {
		for i := range 10 {
			_, _ = c.get(strconv.Itoa(i), strconv.Atoi)
		}
		if n, _ := c.get("9", nil); n != 9 {
			t.Errorf("found %d", n)
		}
		return 0, nil
	})
	size := 0
	for range c.values.Range {
		size++
	}
	if size > 3 {
		t.Errorf("%d values are kept", size)
	}
}

func BenchmarkResume(b *testing.B) {
	now := time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)
	for _, line := range []string{"* * * * * *", "30 2 * * *", "0 0 * FEB MON#5", "monthly"} {
		for _, days := range []int{0, 3, 365, 36500} {
			b.Run(fmt.Sprintf("%s/%dd", line, days), func(b *testing.B) {
				last := now.AddDate(0, 0, -days)
				for b.Loop() {
					var s Schedule
					if line == "monthly" {
						s, _ = EveryMonths(1, Anchor(last.UnixMilli()), "America/New_York")
					} else {
						s, _ = Parse(line, "America/New_York")
					}
					s.Resume(last, now)
				}
			})
		}
	}
}

func BenchmarkCacheMiss(b *testing.B) {
	for name, build := range map[string]func(){
		"parse": func() { _, _ = parser{}.line("*/5 9-17 * * MON-FRI") },
		"check": func() { _, _ = checkLine("*/5 9-17 * * MON-FRI") },
		"zone":  func() { _, _ = readZone("America/New_York") },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				build()
			}
		})
	}
}
