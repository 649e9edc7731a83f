// Package timetext reads times and durations as people write them, and writes them back.
// It never guesses: text with two meanings is refused, with a spelling for each.
package timetext

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	iso "github.com/sosodev/duration"
	"github.com/xhit/go-str2duration/v2"
)

const day = 24 * time.Hour

// Duration is a time.Duration that is also written in days and weeks.
type Duration time.Duration

// UnmarshalText reads what [ParseDuration] does.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}

// MarshalText writes what UnmarshalText reads, exactly.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func (d Duration) String() string {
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

var (
	bareNumber  = regexp.MustCompile(`^[+-]?\d+(\.\d+)?$`)
	amount      = regexp.MustCompile(`(\d)\s*(\pL+)(?:,?\s+and\s+|,?\s+|,)?`) // the end of "2 hours, "
	clockAmount = regexp.MustCompile(`(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$`)  // as SQL writes an interval
	longUnit    = regexp.MustCompile(`\d\s*(M|(?i:mos?|mons?|months?|y|yrs?|years?))(\PL|$)`)
)

// units gives the short name of each unit that people spell out.
var units = map[string]string{
	"msec": "ms", "milli": "ms", "millisecond": "ms", "sec": "s", "second": "s", "min": "m", "minute": "m",
	"hr": "h", "hour": "h", "day": "d", "wk": "w", "week": "w",
}

// ParseDuration reads such as 90s, 1h30m, 7d, "2 hours", 01:30:00 and PT30M. A day is 24 hours.
func ParseDuration(text string) (time.Duration, error) {
	if d, err := str2duration.ParseDuration(text); err == nil {
		return d, nil
	}
	s := strings.Join(strings.Fields(text), " ")
	if upper := strings.ToUpper(s); strings.HasPrefix(strings.TrimPrefix(upper, "-"), "P") {
		return parseISO(upper)
	}
	switch {
	case bareNumber.MatchString(s) && s != "0":
		return 0, fmt.Errorf("%.40q is not a duration such as %[2]ss or %[2]sm: it has no unit", text, s[:min(len(s), 40)])
	case longUnit.MatchString(s):
		return 0, varyingLength(text)
	}
	s = amount.ReplaceAllStringFunc(s, func(match string) string {
		parts := amount.FindStringSubmatch(match)
		unit := strings.ToLower(parts[2])
		if short, ok := units[strings.TrimSuffix(unit, "s")]; ok {
			unit = short
		}
		return parts[1] + unit
	})
	d, err := str2duration.ParseDuration(clockAmount.ReplaceAllString(s, "${1}h${2}m${3}s"))
	if err != nil {
		return 0, notADuration(text)
	}
	return d, nil
}

func parseISO(text string) (time.Duration, error) {
	const most = 290 * 365 * 24 // hours; more would overflow
	d, err := iso.Parse(strings.ReplaceAll(text, ",", "."))
	switch {
	case err != nil, !strings.ContainsAny(text, "0123456789"), d.Weeks*7*24+d.Days*24+d.Hours+d.Minutes/60+d.Seconds/3600 > most:
		return 0, notADuration(text)
	case d.Years != 0 || d.Months != 0:
		return 0, varyingLength(text)
	}
	return d.ToTimeDuration(), nil
}

func notADuration(text string) error {
	return fmt.Errorf(`%.40q is not a duration such as 500ms, 1h30m, 7d, "2 hours" or PT30M, of up to 100 years`, text)
}

func varyingLength(text string) error {
	return fmt.Errorf("%.40q may mean months or years, which vary in length; give days, such as 30d, or minutes, such as 30m", text)
}

// Roughly keeps the two or three units of d that a person reads.
func Roughly(d time.Duration) Duration {
	switch {
	case d >= 30*day:
		return Duration(d.Round(day))
	case d >= day:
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
