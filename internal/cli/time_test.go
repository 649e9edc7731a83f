package cli

import (
	"strings"
	"testing"
	"time"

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

func TestUnclearDurationsAreRefused(t *testing.T) {
	for _, text := range []string{"", "30", "1 5s", "1,5h", "1mo", "1M", "300000d"} {
		var d Duration
		if d.UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q was read as %v", text, d)
		}
	}
}

func TestTimesAreReadOrRefusedButNeverGuessed(t *testing.T) {
	berlin, err := loadZone("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"2027-03-01 09:00":            "2027-03-01T08:00:00Z",
		" 2027-07-01  9:00:30.5 ":     "2027-07-01T07:00:30.5Z",
		"2027-03-01":                  "2027-02-28T23:00:00Z",
		"2027-03-01T09:00:00-05:00":   "2027-03-01T14:00:00Z",
		"2027-03-01 09:00:00+00":      "2027-03-01T09:00:00Z",
		"2027-03-28 03:00":            "2027-03-28T01:00:00Z",
		"2027-03-28 02:30":            "clocks skip",
		"2027-10-31 02:30":            "twice",
		"2027-02-30 09:00":            "is not a time",
		"0001-01-01T00:00:00Z":        "is not a time",
		"2027-03-01 09:00:00 IST":     "is not a time",
		"2027-03-01 09:00:00.5 +0100": "2027-03-01T08:00:00.5Z",
	} {
		at, err := parseTime(text, berlin)
		if err != nil && !strings.Contains(err.Error(), want) || err == nil && stamp(at) != want {
			t.Errorf("%q gave %s, %v; want %s", text, stamp(at), err, want)
		}
	}
}
