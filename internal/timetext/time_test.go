package timetext

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"pgregory.net/rapid"
)

func TestDurationsRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		unit := rapid.SampledFrom([]time.Duration{time.Millisecond, time.Second, time.Minute, time.Hour}).Draw(t, "unit")
		most := int64(100 * 366 * 24 * time.Hour / unit)
		want := Duration(unit * time.Duration(rapid.Int64Range(-most, most).Draw(t, "count")))
		var got Duration
		if err := got.UnmarshalText([]byte(want.String())); err != nil || got != want {
			t.Fatalf("%s was read as %s, %v", want, got, err)
		}
	})
}

// check compares a value with want, or an error with want after its "!".
func check(t *testing.T, text, got string, err error, want string) {
	t.Helper()
	if message, refused := strings.CutPrefix(want, "!"); refused != (err != nil) || refused && !strings.Contains(err.Error(), message) || !refused && got != want {
		t.Errorf("%q gave %s, %v; want %s", text, got, err, want)
	}
}

func TestDurationsAreReadOrRefusedButNeverGuessed(t *testing.T) {
	for text, want := range map[string]string{
		"30 min": "30m", "2 hours": "2h", " 1h 30m ": "1h30m", "1 Hour, 5 secs": "1h0m5s", "1 day and 2 hrs": "1d2h", "1.5 days": "1d12h",
		"2H": "2h", "500 ms": "500ms", "5\u00a0s": "5s", "0": "0s", "01:30:00": "1h30m", "1 day 02:00:00": "1d2h",
		"PT30M": "30m", "P1D": "1d", "p1wt0,5s": "7d500ms", "-PT1S": "-1s",
		"": "!not a duration", "30": "!no unit", "1 5s": "!not a duration", "1,5h": "!not a duration", "1:30": "!not a duration",
		"1mo": "!vary", "1M": "!vary", "2 years": "!vary", "P1M": "!vary", "P1Y": "!vary",
		"300000d": "!100 years", "P300000D": "!100 years", "P": "!not a duration", "PT": "!not a duration",
	} {
		got, err := ParseDuration(text)
		check(t, text, Duration(got).String(), err, want)
	}
}

func inZone(t testing.TB, name string) Reader {
	zone, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return Reader{Zone: zone, Now: func() time.Time { return time.Date(2027, 3, 27, 11, 0, 0, 0, time.UTC) }}
}

func TestTimesAreReadOrRefusedButNeverGuessed(t *testing.T) {
	berlin := inZone(t, "Europe/Berlin")
	for text, want := range map[string]string{
		"2027-03-01 09:00":                "2027-03-01T08:00:00Z",
		" 2027-07-01  9:00:30.5 ":         "2027-07-01T07:00:30.5Z",
		"2027-03-01":                      "2027-02-28T23:00:00Z",
		"2027-03-01T09:00:00-05:00":       "2027-03-01T14:00:00Z",
		"2027-03-01t09:00z":               "2027-03-01T09:00:00Z",
		"2027-03-01 09:00:00+00":          "2027-03-01T09:00:00Z",
		"2027-03-01 09:00 -0330":          "2027-03-01T12:30:00Z",
		"2027-03-01 09:00:00.5 +0100":     "2027-03-01T08:00:00.5Z",
		"2027-03-01 09:00:00 +0000 UTC":   "2027-03-01T09:00:00Z",
		"2027-03-01 09:00:00 CET (in 7d)": "2027-03-01T08:00:00Z",
		"2027-10-31 02:30:00 CEST":        "2027-10-31T00:30:00Z",
		"2027-03-28 03:00":                "2027-03-28T01:00:00Z",
		"Mon, 01 Mar 2027 09:00:00 GMT":   "2027-03-01T09:00:00Z",
		"March 1, 2027 at 9:30 pm":        "2027-03-01T20:30:00Z",
		"2027/3/1 12:00 AM":               "2027-02-28T23:00:00Z",
		"25/12/2027 09:00":                "2027-12-25T08:00:00Z",
		"12/25/2027 09:00":                "2027-12-25T08:00:00Z",
		"03.04.2027 09:00":                "2027-04-03T07:00:00Z",
		"1999-12-31T00:00:00Z":            "1999-12-31T00:00:00Z",
		"now":                             "2027-03-27T11:00:00Z",
		"13:00":                           "2027-03-27T12:00:00Z",
		"09:00":                           "2027-03-28T07:00:00Z",
		"today 09:00":                     "2027-03-27T08:00:00Z",
		"Tomorrow 13:00":                  "2027-03-28T11:00:00Z",
		"tomorrow at 9am":                 "2027-03-28T07:00:00Z",
		"@1893456000":                     "2030-01-01T00:00:00Z",
		"@1893456000.25":                  "2030-01-01T00:00:00.25Z",

		"2027-03-28 02:30":        "!clocks skip",
		"2027-10-31 02:30":        "!twice",
		"2027-02-30 09:00":        "!is not a time",
		"2027-03-01 25:00":        "!is not a time",
		"2027-03-01-05:00":        "!is not a time",
		"0001-01-01T00:00:00Z":    "!is not a time",
		"":                        "!is not a time",
		"2027-03-01 09:00:00 IST": "!is in IST",
		"2027-07-01 09:00:00 CET": "!on CEST",
		"tomorrow":                "!needs a time of day",
		"47543.375":               "!a spreadsheet's date",
		"1893456000":              "!@1893456000 for Unix seconds",
		"1893456000123":           "!@1893456000.123",
		"@1893456000123":          "!@1893456000.123",
		"03/04/2030":              "!2030-04-03 or 2030-03-04",
		"3/4/30":                  "!two digits",
	} {
		at, err := berlin.Parse(text)
		check(t, text, Stamp(at), err, want)
	}
}

func TestADateOrderSettlesWhichNumberIsTheMonth(t *testing.T) {
	for _, c := range []struct {
		order      DateOrder
		text, want string
	}{
		{DayFirst, "03/04/2030", "2030-04-03T00:00:00Z"}, {MonthFirst, "3/4/30 9:00", "2030-03-04T09:00:00Z"}, {MonthFirst, "25/12/2030", "!order mdy"},
	} {
		at, err := Reader{Zone: time.UTC, Order: c.order}.Parse(c.text)
		check(t, c.text, Stamp(at), err, c.want)
	}
}

func TestWithNoZoneATimeNeedsAnOffset(t *testing.T) {
	for text, want := range map[string]string{"2030-01-01 09:00": "!needs an offset", "2030-01-01 09:00 +01": "2030-01-01T08:00:00Z"} {
		at, err := Reader{}.Parse(text)
		check(t, text, Stamp(at), err, want)
	}
}

func TestATimeAsPrintedIsReadBack(t *testing.T) {
	for _, name := range []string{"America/New_York", "Europe/London", "Europe/Dublin", "Asia/Kathmandu", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Guam"} {
		r := inZone(t, name)
		for want := r.Now(); want.Year() == 2027; want = want.Add(47 * time.Minute) {
			text := want.In(r.Zone).Format(localLayout)
			if got, err := r.Parse(text); !got.Equal(want) {
				t.Fatalf("in %s, %q gave %v, %v", name, text, got, err)
			}
		}
	}
}

func FuzzTimesAndDurations(f *testing.F) {
	for _, seed := range []string{"2027-03-01 9:00 pm +01:00", "@1.5", "3/4/30", "1 day 02:00:00", "P1DT2S"} {
		f.Add(seed)
	}
	r := inZone(f, "Europe/Berlin")
	f.Fuzz(func(t *testing.T, text string) {
		if at, err := r.Parse(text); err == nil && at.UTC().Year() > 1 && at.UTC().Year() <= 9999 {
			if again, err := r.Parse(Stamp(at)); !again.Equal(at) {
				t.Errorf("%q is %v, which is read as %v, %v", text, at, again, err)
			}
		}
		if d, err := ParseDuration(text); err == nil {
			if again, err := ParseDuration(Duration(d).String()); again != d {
				t.Errorf("%q is %v, which is read as %v, %v", text, d, again, err)
			}
		}
	})
}
