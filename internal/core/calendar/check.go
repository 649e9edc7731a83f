package calendar

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	checkedLines = cache[*cron]{limit: 10_000}

	spacedPunctuation = regexp.MustCompile(`\s*([,/#-])\s*`)
	yearField         = regexp.MustCompile(`^(19|20|21)\d\d([,/-]|$)`)
)

// Check returns why a new timer may not have this expression and zone, or nil.
// It refuses a line that well-known crons read in different ways, and says how
// to write each meaning.
func Check(expression, zone string) error {
	if _, err := checkedLines.get(expression, checkLine); err != nil {
		return lineError(expression, err)
	}
	_, err := LoadZone(zone)
	return err
}

func checkLine(expression string) (*cron, error) {
	if err := cmp.Or(checkSurroundings(expression), checkSpaces(expression), checkYear(expression)); err != nil {
		return nil, err
	}
	c, err := parser{strict: true}.line(expression)
	if err != nil {
		return nil, err
	}
	words, _ := sixFields(expression)
	hasSeconds := len(strings.Fields(expression)) == 6
	return c, cmp.Or(checkWeekdayNumbers(words, hasSeconds), checkDayRule(words, hasSeconds))
}

// checkSurroundings refuses what other schedulers write around a line, or in place of one.
func checkSurroundings(expression string) error {
	switch lower := strings.ToLower(strings.TrimSpace(expression)); {
	case strings.Contains(lower, "tz="):
		return errors.New("give the zone in time_zone")
	case strings.HasPrefix(lower, "rate("):
		return errors.New("for a fixed period use every_ms")
	case strings.HasPrefix(lower, "cron("):
		inner := strings.TrimSuffix(strings.TrimSpace(expression)[len("cron("):], ")")
		return cmp.Or(checkYear(inner), errors.New("leave out cron( and )"))
	}
	return nil
}

// checkSpaces refuses "0 9, 17 * * *", whose space makes one field into two.
func checkSpaces(expression string) error {
	joined := spacedPunctuation.ReplaceAllString(expression, "$1")
	if joined == expression {
		return nil
	}
	if _, err := checkLine(joined); err != nil {
		return nil // the spaces are not the whole fault, and the parser will name the field
	}
	return fmt.Errorf("a space starts a new field; if you mean one field, write %q", strings.Join(strings.Fields(joined), " "))
}

// checkYear refuses the lines of EventBridge and Quartz that end in a year.
// EventBridge's have six fields, so they could be taken to start with seconds.
// They are known by the "?" that one of their day fields must have.
func checkYear(expression string) error {
	words := strings.Fields(expression)
	if len(words) != 6 && len(words) != 7 {
		return nil
	}
	line, year := words[:len(words)-1], words[len(words)-1]
	day, weekday := &line[len(line)-3], &line[len(line)-1]
	quartz := *day == "?" || *weekday == "?"
	everyYear := year == "*" || year == "?"
	endsInYear := yearField.MatchString(year) || everyYear && (quartz || len(words) == 7)
	if !endsInYear {
		return nil
	}
	if named, ok := nameWeekdays(*weekday, 1); ok && quartz {
		*weekday = named
	}
	advice := fmt.Sprintf("write %q", strings.ReplaceAll(strings.Join(line, " "), "?", "*"))
	switch {
	case !everyYear:
		return fmt.Errorf("there is no field for the year: %s, and bound it with not_before_ms and until_ms", advice)
	case len(words) == 7:
		return fmt.Errorf("there is no field for the year: %s", advice)
	}
	withSeconds := strings.ReplaceAll(strings.Join(strings.Fields(expression), " "), "?", "*")
	if _, err := checkLine(withSeconds); err == nil {
		advice += fmt.Sprintf("; for seconds, %q", withSeconds)
	}
	return fmt.Errorf("the last of six fields is the year in EventBridge, but here the first is seconds. For EventBridge's meaning %s", advice)
}

// checkWeekdayNumbers refuses numbered weekdays in a line that looks like
// Quartz's, with seconds or a "?", since 1 is Sunday there.
func checkWeekdayNumbers(words []string, hasSeconds bool) error {
	if !hasSeconds && words[3] != "?" {
		return nil
	}
	unix, _ := nameWeekdays(words[5], 0)
	quartz, ok := nameWeekdays(words[5], 1)
	if !ok || weekdaysOf(unix) == weekdaysOf(quartz) {
		return nil
	}
	return fmt.Errorf("weekday 1 is Sunday in Quartz and EventBridge, but Monday in crontab. Use names: %s as in Quartz, or %s as in crontab", quartz, unix)
}

func weekdaysOf(text string) dayTable {
	c, _ := parser{}.field(weekdayField, text)
	return c.days
}

var weekdayNumber = regexp.MustCompile(`(^|-)\+?\d+`)

// nameWeekdays puts names for the numbers in a weekday field, given Sunday's
// number. It fails if one of them is no weekday in that numbering.
func nameWeekdays(text string, sunday int) (named string, ok bool) {
	terms, ok := strings.Split(text, ","), true
	for i, term := range terms {
		if from, step, stepped := strings.Cut(term, "/"); stepped && weekdayNumber.FindString(from) == from {
			term = from + "-7/" + step
		}
		terms[i] = weekdayNumber.ReplaceAllStringFunc(term, func(match string) string {
			digits := strings.TrimPrefix(match, "-")
			n, err := strconv.Atoi(digits)
			if err != nil || n < sunday || n > 7 {
				ok = false
				return match
			}
			return strings.TrimSuffix(match, digits) + weekdayName(n-sunday)
		})
	}
	return strings.Join(terms, ","), ok
}

// checkDayRule refuses a line if crons disagree on whether a day must match both
// day fields or either. Vixie cron wants both if one starts with "*"; Spring,
// whose lines have seconds, always does; the rest want both if one is just "*".
func checkDayRule(words []string, hasSeconds bool) error {
	day, _ := parser{}.field(dayField, words[3])
	weekday, _ := parser{}.field(weekdayField, words[5])
	startsWithStar := func(text string) bool { return text[0] == '*' || text[0] == '?' }
	othersWantBoth := hasSeconds || startsWithStar(words[3]) || startsWithStar(words[5])
	if combine(&day, &weekday, day.star || weekday.star) == combine(&day, &weekday, othersWantBoth) {
		return nil
	}
	const disagree = "some crons fire on days that match both day fields, and others on days that match either"
	if day.star || weekday.star {
		return errors.New(disagree + ". Write * alone, not in a list")
	}
	either := "use two timers"
	if words[0] == "0" {
		line := slices.Clone(words[1:])
		line[2] = strings.NewReplacer("*", "1-31", "?", "1-31").Replace(line[2])
		line[4] = strings.NewReplacer("*", "SUN-SAT", "?", "SUN-SAT").Replace(line[4])
		either = fmt.Sprintf("write %q", strings.Join(line, " "))
	}
	return fmt.Errorf("%s. For either, %s. For both, name weeks of the month, as in MON#1,MON#3, or test the date in the handler", disagree, either)
}
