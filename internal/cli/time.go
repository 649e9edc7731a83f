package cli

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/xhit/go-str2duration/v2"
)

// Duration is a time.Duration that is also written in days and weeks.
type Duration time.Duration

// afterUnit finds the space in "1h 30m".
var afterUnit = regexp.MustCompile(`([a-z]) +`)

// UnmarshalText reads such as 90s, 1h30m and 7d.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := str2duration.ParseDuration(afterUnit.ReplaceAllString(strings.TrimSpace(string(text)), "$1"))
	if err != nil {
		return fmt.Errorf("%q is not a duration such as 500ms, 90s, 1h30m or 7d, of up to 100 years", text)
	}
	*d = Duration(parsed)
	return nil
}

// MarshalText writes what UnmarshalText reads, exactly.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func (d Duration) String() string {
	const day = 24 * time.Hour
	days, rest := time.Duration(d)/day, time.Duration(d)%day
	text := rest.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	switch {
	case days == 0:
		return text
	case rest == 0:
		return fmt.Sprintf("%dd", days)
	}
	return fmt.Sprintf("%dd%s", days, strings.TrimPrefix(text, "-"))
}

// roughly keeps the two or three units of d that a person reads.
func roughly(d time.Duration) Duration {
	switch {
	case d >= 30*24*time.Hour:
		return Duration(d.Round(24 * time.Hour))
	case d >= 24*time.Hour:
		return Duration(d.Round(time.Hour))
	case d >= time.Hour:
		return Duration(d.Round(time.Minute))
	case d >= 10*time.Second:
		return Duration(d.Round(time.Second))
	case d >= 100*time.Millisecond:
		return Duration(d.Round(100 * time.Millisecond))
	}
	return Duration(d.Round(time.Millisecond))
}

// parseTime reads RFC 3339, or a date and time on the clocks of zone.
func parseTime(text string, zone *time.Location) (time.Time, error) {
	s := strings.Replace(strings.Join(strings.Fields(text), " "), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05 Z07:00", "2006-01-02T15:04:05 Z0700"} {
		if t, err := time.Parse(layout, s); err == nil && !t.IsZero() {
			return t, nil
		}
	}
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if face, err := time.Parse(layout, s); err == nil && !face.IsZero() {
			return onClock(face, zone, text)
		}
	}
	return time.Time{}, fmt.Errorf(`%q is not a time such as "2027-03-01 09:00" or 2027-03-01T09:00:00Z`, text)
}

// onClock finds the one instant at which clocks in zone show face, which is given as UTC.
// Around a change of daylight saving there may be none or two, and time.Date would guess.
func onClock(face time.Time, zone *time.Location, text string) (time.Time, error) {
	var found []time.Time
	for _, near := range []time.Duration{-24 * time.Hour, 24 * time.Hour} {
		_, offset := face.Add(near).In(zone).Zone()
		t := face.Add(-time.Duration(offset) * time.Second).In(zone)
		if _, actual := t.Zone(); actual == offset && (len(found) == 0 || !found[0].Equal(t)) {
			found = append(found, t)
		}
	}
	switch len(found) {
	case 0:
		return time.Time{}, fmt.Errorf("clocks skip %q when daylight saving starts; give another time, or an offset", text)
	case 1:
		return found[0], nil
	}
	return time.Time{}, fmt.Errorf("clocks show %q twice when daylight saving ends; give %s or %s",
		text, found[0].Format(time.RFC3339), found[1].Format(time.RFC3339))
}

// stamp writes t for programs.
func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}

// local writes t for people.
func local(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }

func relative(t time.Time) string {
	switch d := time.Until(t); {
	case d.Abs() < 50*time.Millisecond:
		return "now"
	case d < 0:
		return roughly(-d).String() + " ago"
	default:
		return "in " + roughly(d).String()
	}
}

func when(t time.Time) string { return local(t) + " (" + relative(t) + ")" }

var zones sync.Map // time.LoadLocation reads a file each time, and an import may ask a million times

func loadZone(name string) (*time.Location, error) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf("time zone %q is not an IANA name such as Europe/Berlin", name)
	}
	zones.Store(name, zone)
	return zone, nil
}
