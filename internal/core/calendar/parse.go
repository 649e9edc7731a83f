package calendar

import (
	"errors"
	"fmt"
	"strings"
)

var (
	parsedLines = cache[*cron]{limit: 10_000}

	shorthands = map[string]string{
		"@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *", "@monthly": "0 0 1 * *", "@weekly": "0 0 * * SUN",
		"@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@hourly": "0 * * * *",
	}
)

// Parse returns the schedule of a timer that is stored, or has passed Check. It
// reads five fields, six with leading seconds, or a shorthand such as "@daily".
// The zone is an IANA name, or empty for UTC.
//
// It accepts more than Check, since a stored timer must keep its ticks.
func Parse(expression, zone string) (Schedule, error) {
	c, err := parsedLines.get(expression, parser{}.line)
	if err != nil {
		return Schedule{}, lineError(expression, err)
	}
	z, err := findZone(zone)
	return Schedule{pattern: c, zone: z, changes: c.changes}, err
}

func lineError(expression string, err error) error {
	return fmt.Errorf("cron %.60q: %w", expression, err)
}

// A parser reads cron lines. Unless it is strict, it lets pass the slips that stored lines may have.
type parser struct{ strict bool }

func (p parser) line(expression string) (*cron, error) {
	words, err := sixFields(expression)
	if err != nil {
		return nil, err
	}
	var chosen [len(fields)]choice
	for i, f := range fields {
		if chosen[i], err = p.field(f, words[i]); err != nil {
			return nil, fmt.Errorf("in the %s, %w", f.name, err)
		}
	}
	second, minute, hour, day, month, weekday := &chosen[0], &chosen[1], &chosen[2], &chosen[3], &chosen[4], &chosen[5]
	c := &cron{
		seconds: second.values, minutes: minute.values, hours: hour.values, months: month.values,
		days:    combine(day, weekday, day.star || weekday.star),
		changes: changeRule{dropSkipped: hour.values.size() == 24, tickTwice: hour.periodic || minute.periodic},
	}
	if c.seconds == 0 || c.minutes == 0 || c.hours == 0 || !c.countYears() {
		return nil, errors.New("it names no day that exists")
	}
	return c, nil
}

// sixFields splits a line, filling in a shorthand or missing seconds.
func sixFields(expression string) ([]string, error) {
	words := strings.Fields(expression)
	if len(words) > 0 && words[0][0] == '@' {
		line, ok := shorthands[strings.ToLower(words[0])]
		if !ok || len(words) > 1 {
			return nil, errors.New("the shorthands are @hourly, @daily, @weekly, @monthly and @yearly; for a fixed period use every_ms")
		}
		words = strings.Fields(line)
	}
	switch len(words) {
	case 0:
		return nil, errors.New("it is empty")
	case 5:
		return append([]string{"0"}, words...), nil
	case 6:
		return words, nil
	}
	return nil, fmt.Errorf("a line has 5 fields (minute, hour, day of month, month, weekday), or 6 with seconds first; this has %d", len(words))
}

// combine returns the days that match both day fields, or else either of them.
func combine(day, weekday *choice, both bool) (days dayTable) {
	for i := range days {
		for j := range days[i] {
			if both {
				days[i][j] = day.days[i][j] & weekday.days[i][j]
			} else {
				days[i][j] = day.days[i][j] | weekday.days[i][j]
			}
		}
	}
	return days
}
