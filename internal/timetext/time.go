package timetext

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A Reader reads times.
type Reader struct {
	Zone  *time.Location   // of times that give no offset; with nil, they are refused
	Order DateOrder        // of dates such as 03/04/2030
	Now   func() time.Time // nil means time.Now
	// EndOfDay reads a date alone as its last millisecond, for a bound that includes that day.
	EndOfDay bool
}

var errNotATime = errors.New(`is not a time such as "2027-03-01 09:00", 2027-03-01T09:00:00Z, "tomorrow 09:00" or @1893456000`)

// Parse reads RFC 3339, "now", @ and Unix seconds, or a date and a time of day with an optional
// zone. A date alone is its midnight, and a time of day alone is the next time that clocks show it.
// A time that was read on the clocks of r.Zone, and only such a time, has r.Zone as its location.
func (r Reader) Parse(text string) (time.Time, error) {
	t, err := time.ParseInLocation(time.RFC3339, text, time.UTC)
	if err != nil {
		t, err = r.parse(strings.ToUpper(strings.Join(strings.Fields(text), " ")))
	}
	if err == nil && t.Year() <= 1 { // how some programs write "no time"
		err = errNotATime
	}
	if err != nil {
		return time.Time{}, fmt.Errorf("%.60q %w", text, err)
	}
	return t, nil
}

func (r Reader) now() time.Time {
	if r.Now == nil {
		return time.Now()
	}
	return r.Now()
}

// parse reads s, which is in upper case and has single spaces.
func (r Reader) parse(s string) (time.Time, error) {
	s, _, _ = strings.Cut(s, " (") // a remark, as Describe and JavaScript add
	switch {
	case s == "NOW":
		return r.now().UTC(), nil
	case strings.HasPrefix(s, "@"):
		return parseUnix(s[1:])
	case !strings.Contains(s, ":") && bareNumber.MatchString(s):
		return time.Time{}, explainNumber(s)
	case s == "TODAY" || s == "TOMORROW":
		return time.Time{}, fmt.Errorf(`needs a time of day, such as "%s 09:00"`, strings.ToLower(s))
	}
	dateText, clock, zoneText, ok := splitAtClock(s)
	if !ok {
		return time.Time{}, errNotATime
	}
	if r.EndOfDay && dateText == s {
		clock = day - time.Millisecond
	}
	zone, abbreviation, err := r.zoneOf(zoneText)
	if err != nil {
		return time.Time{}, err
	}
	var date time.Time
	switch dateText {
	case "", "TODAY", "TOMORROW":
		now := r.now().In(zone)
		date = time.Date(now.Year(), now.Month(), now.Day(), 0, 0, 0, 0, time.UTC)
		if dateText == "TOMORROW" || dateText == "" && clock < sinceMidnight(now) {
			date = date.Add(day)
		}
	default:
		if date, err = r.Order.parse(dateText); err != nil {
			return time.Time{}, err
		}
	}
	return onClock(date.Add(clock), zone, abbreviation)
}

func sinceMidnight(t time.Time) time.Duration {
	h, m, s := t.Clock()
	return time.Duration(h*3600+m*60+s) * time.Second
}

func parseUnix(s string) (time.Time, error) {
	whole, _, _ := strings.Cut(s, ".")
	if !bareNumber.MatchString(s) {
		return time.Time{}, errNotATime
	}
	if len(whole) > 11 {
		return time.Time{}, fmt.Errorf("is too large for Unix seconds; if it is milliseconds, write @%.20s.%s", whole[:len(whole)-3], whole[len(whole)-3:])
	}
	since, err := time.ParseDuration(s + "s")
	if err != nil {
		return time.Time{}, errors.New("is more than 100 years ahead")
	}
	return time.Unix(0, int64(since)).UTC(), nil
}

func explainNumber(s string) error {
	if len(s) == 13 && !strings.Contains(s, ".") {
		return fmt.Errorf("is a bare number; for Unix milliseconds write @%s.%s, or give it as at_ms", s[:10], s[10:])
	}
	if whole, _, _ := strings.Cut(s, "."); len(whole) == 5 {
		return fmt.Errorf("is a bare number; if it is a spreadsheet's date, format the column as 2027-03-01 09:00, or write %.20ss as a delay (in)", s)
	}
	return fmt.Errorf("is a bare number; write @%.20s for Unix seconds, %.20[1]ss as a delay (in), or a date as 2027-03-01", s)
}

// bareHour finds the 9 of "9 AM".
var bareHour = regexp.MustCompile(`(^| )(\d\d?) ?([AP]M)\b`)

// splitAtClock finds the time of day in s, and returns what stands before and after it.
func splitAtClock(s string) (date string, clock time.Duration, zone string, ok bool) {
	if !strings.Contains(s, ":") {
		s = bareHour.ReplaceAllString(s, "$1$2:00$3")
	}
	colon := strings.IndexByte(s, ':')
	if colon < 0 {
		return s, 0, "", s != ""
	}
	date = strings.TrimRight(s[:colon], "0123456789")
	zone = strings.TrimLeft(s[colon:], "0123456789:.,")
	face := s[len(date) : len(s)-len(zone)]
	layout := "15:04"
	if strings.Count(face, ":") == 2 {
		layout = "15:04:05"
	}
	if zone = strings.TrimSpace(zone); zone == "AM" || zone == "PM" || strings.HasPrefix(zone, "AM ") || strings.HasPrefix(zone, "PM ") {
		face, layout, zone = face+zone[:2], "3"+layout[2:]+"PM", strings.TrimSpace(zone[2:])
	}
	t, err := time.Parse(layout, face)
	date = strings.TrimSuffix(strings.TrimRight(strings.TrimSuffix(date, "T"), ", "), " AT")
	return date, sinceMidnight(t) + time.Duration(t.Nanosecond()), zone, err == nil
}

// utcOffset matches +01, +0100, +01:00 and GMT+0100, and a name after them as Go prints one.
var utcOffset = regexp.MustCompile(`^(?:UTC|GMT)?([+-])([01]?\d):?([0-5]\d)?(?: [A-Z]+| [+-]\d+)?$`)

// zoneOf reads what follows a time of day. An abbreviation such as EST is not unique in the
// world, so it only chooses among the names that r.Zone itself uses.
func (r Reader) zoneOf(text string) (zone *time.Location, abbreviation string, err error) {
	if text == "Z" || text == "UTC" || text == "GMT" {
		return time.UTC, "", nil
	}
	if parts := utcOffset.FindStringSubmatch(text); parts != nil {
		hours, _ := strconv.Atoi(parts[1] + parts[2])
		minutes, _ := strconv.Atoi(parts[1] + parts[3]) // zero if there are none
		return time.FixedZone("", hours*3600+minutes*60), "", nil
	}
	switch {
	case len(text) > 5 || strings.ContainsFunc(text, func(c rune) bool { return c < 'A' || c > 'Z' }):
		return nil, "", errNotATime
	case r.Zone == nil:
		return nil, "", errors.New("needs an offset, such as Z or +01:00, or a time zone")
	}
	return r.Zone, text, nil
}

// onClock finds the one instant at which clocks in zone show face, which is given as UTC.
// Around a change of daylight saving there may be none or two, and time.Date would guess.
func onClock(face time.Time, zone *time.Location, abbreviation string) (time.Time, error) {
	found, otherName := make([]time.Time, 0, 2), ""
	for _, near := range [...]time.Duration{-day, day} {
		_, offset := face.Add(near).In(zone).Zone()
		t := face.Add(-time.Duration(offset) * time.Second).In(zone)
		switch name, actual := t.Zone(); {
		case actual != offset, len(found) > 0 && found[0].Equal(t):
		case abbreviation != "" && !strings.EqualFold(name, abbreviation):
			otherName = name
		default:
			found = append(found, t)
		}
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) == 2:
		return time.Time{}, fmt.Errorf("comes twice when daylight saving ends; give %s or %s", found[0].Format(time.RFC3339), found[1].Format(time.RFC3339))
	case otherName != "":
		return time.Time{}, fmt.Errorf("is in %s, but the time zone in use is on %s then; give an offset such as +01:00, or name the time zone", abbreviation, otherName)
	}
	return time.Time{}, errors.New("does not exist: clocks skip it when daylight saving starts; give another time, or an offset")
}
