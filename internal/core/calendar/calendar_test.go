package calendar

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func mustParse(t *testing.T, expression, zone string) *Schedule {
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
		{"the end of a far leap year", "0 12 * * *", "Europe/Berlin", "2040-12-30T12:00:00+01:00 2040-12-31T12:00:00+01:00 2041-01-01T12:00:00+01:00"},
	} {
		t.Run(test.name, func(t *testing.T) {
			s, times := mustParse(t, test.expression, test.zone), strings.Fields(test.startAndTicks)
			for i, want := range times[1:] {
				if got := s.Next(instant(t, times[i])); !got.Equal(instant(t, want)) {
					t.Errorf("after %s comes %v, want %s", times[i], got.In(s.zone), want)
				}
			}
		})
	}
}

// clockWatcher finds a year's ticks by looking at a clock every quarter of an hour.
func clockWatcher(start time.Time, hourly bool, matches func(hour, minute int) bool) (ticks []time.Time) {
	const step = 15 * time.Minute
	face := func(t time.Time) time.Time { return t.UTC().Add(offsetAt(t)) }
	furthest := face(start)
	for t, end := start.Add(step), start.AddDate(1, 0, 7); t.Before(end); t = t.Add(step) {
		due := hourly && matches(t.Hour(), t.Minute())
		for !hourly && furthest.Before(face(t)) {
			furthest = furthest.Add(step)
			due = due || matches(furthest.Hour(), furthest.Minute())
		}
		if due {
			ticks = append(ticks, t)
		}
	}
	return ticks
}

func TestAYearOfTicksMatchesSomeoneWatchingTheClock(t *testing.T) {
	for _, zone := range []string{"Europe/Dublin", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Antarctica/Troll", "Africa/Casablanca", "Asia/Kathmandu"} {
		for _, year := range []int{2028, 2096} {
			t.Run(fmt.Sprint(zone, "/", year), func(t *testing.T) {
				for expression, matches := range map[string]func(hour, minute int) bool{
					"0 0 * * *":          func(h, m int) bool { return h == 0 && m == 0 },
					"15,45 1,2,23 * * *": func(h, m int) bool { return m%30 == 15 && slices.Contains([]int{1, 2, 23}, h) },
					"45 * * * *":         func(_, m int) bool { return m == 45 },
				} {
					s := mustParse(t, expression, zone)
					last := time.Date(year, 1, 1, 0, 0, 0, 0, s.zone)
					for _, want := range clockWatcher(last, expression == "45 * * * *", matches) {
						if got := s.Next(last); !got.Equal(want) {
							t.Fatalf("%q: after %v comes %v, want %v", expression, last, got.In(s.zone), want)
						}
						last = want
					}
				}
			})
		}
	}
}

func TestResumeFindsTheLatestTick(t *testing.T) {
	const last = "2027-01-01T00:00:00Z"
	for _, test := range []struct {
		expression, now, tick string
		least, most           uint64 // missed
	}{
		{"@hourly", "2026-12-31T00:00:00Z", "2027-01-01T01:00:00Z", 0, 0},
		{"@hourly", "2027-01-01T00:59:59Z", "2027-01-01T01:00:00Z", 0, 0},
		{"@hourly", "2027-01-01T01:59:59Z", "2027-01-01T01:00:00Z", 0, 0},
		{"@hourly", "2027-01-01T02:00:00Z", "2027-01-01T02:00:00Z", 1, 1},
		{"* * * * * *", "2027-01-01T01:00:00.5Z", "2027-01-01T01:00:00Z", 3599, 3599},
		{"* * * * * *", "2057-01-01T00:00:07.5Z", "2057-01-01T00:00:07Z", 4096, 1 << 30},
		{"* * 3 1 * *", "2057-06-20T00:00:00Z", "2057-06-01T03:59:59Z", 4096, 366 * 3600},
	} {
		tick, missed := mustParse(t, test.expression, "").Resume(instant(t, last), instant(t, test.now))
		if !tick.Equal(instant(t, test.tick)) || missed < test.least || missed > test.most {
			t.Errorf("%+v: got %v, with %d missed", test, tick, missed)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for _, test := range []struct{ expression, zone, phrase string }{
		{" ", "", "empty"},
		{"* * * *", "", "fields"},
		{"0 0 0 1 1 * 2030", "", "fields"},
		{"0 24 * * *", "", "24"},
		{"*/0 * * * *", "", "step"},
		{"@sometimes", "", "@sometimes"},
		{"@every 5m", "", "every_ms"},
		{"0 0 31 4 *", "", "no day that exists"},
		{"CRON_TZ=Asia/Tokyo @daily", "", "time_zone"},
		{"\x1b[2J * * * *", "", `\x1b`},
		{"@daily", "Local", "IANA"},
		{"@daily", "+02:00", "IANA"},
		{"@daily", "../zoneinfo/UTC", "IANA"},
	} {
		_, err := Parse(test.expression, test.zone)
		if err == nil || !strings.Contains(err.Error(), test.phrase) || strings.ContainsAny(err.Error(), "\x1b\n") {
			t.Errorf("%q in %q gave %v, want a mention of %q", test.expression, test.zone, err, test.phrase)
		}
	}
}

// An expression that is accepted must tick for ever, or its timer would fire in a loop.
func FuzzAcceptedExpressionsKeepTicking(f *testing.F) {
	for _, expression := range []string{"@daily", "0 0 29 2 *", "5-1 22-2 * NOV-FEB FRI-MON", "0 0 L * *", "0 0 * 2 1#5", "0 0 ? * 1", "H * * * *", ", * * * *", "0 0 1 1 * 1971"} {
		f.Add(expression, uint32(0))
	}
	f.Fuzz(func(t *testing.T, expression string, seconds uint32) {
		s, err := Parse(expression, "America/Santiago")
		if err != nil {
			return
		}
		from := time.Unix(1.8e9+int64(seconds), 0)
		if tick := s.Next(from); !tick.After(from) || tick.After(from.AddDate(9, 0, 0)) {
			t.Errorf("after %v comes %v", from, tick)
		}
	})
}
