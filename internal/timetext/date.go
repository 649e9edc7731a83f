package timetext

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// A DateOrder says how to read a date such as 03/04/2030.
// With none, such a date is read only if it can have one meaning.
type DateOrder string

// The orders.
const (
	DayFirst   DateOrder = "dmy"
	MonthFirst DateOrder = "mdy"
)

var (
	separators = strings.NewReplacer(", ", " ", ". ", " ", "/", " ", "-", " ", ".", " ", ",", " ")
	shortYear  = regexp.MustCompile(`^\d\d? (\d\d?|[A-Z]{3}) \d\d$`)
	weekday    = regexp.MustCompile(`^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]* `)
)

// parse returns the date's midnight in UTC.
func (order DateOrder) parse(text string) (time.Time, error) {
	if date, err := time.Parse(time.DateOnly, text); err == nil {
		return date, nil
	}
	s := weekday.ReplaceAllString(separators.Replace(text), "")
	if date, ok := firstThatFits(s, "2006 1 2", "2 Jan 2006", "2 January 2006", "Jan 2 2006", "January 2 2006"); ok {
		return date, nil
	}
	if shortYear.MatchString(s) {
		if order == "" { // it might also be the first number
			return time.Time{}, errors.New("has a year of two digits; write the date as 2027-03-01, or give import a --date-order")
		}
		s = s[:len(s)-2] + "20" + s[len(s)-2:]
	}
	if order == "" && strings.Contains(text, ".") {
		order = DayFirst // as it is wherever dates are written with dots
	}
	dayFirst, isDayFirst := firstThatFits(s, "2 1 2006", "2 Jan 2006")
	monthFirst, isMonthFirst := firstThatFits(s, "1 2 2006")
	switch {
	case order == "" && isDayFirst && isMonthFirst && !dayFirst.Equal(monthFirst):
		return time.Time{}, fmt.Errorf("may be %s or %s; write one of those, or give import a --date-order",
			dayFirst.Format(time.DateOnly), monthFirst.Format(time.DateOnly))
	case isDayFirst && order != MonthFirst:
		return dayFirst, nil
	case isMonthFirst && order != DayFirst:
		return monthFirst, nil
	case isDayFirst || isMonthFirst:
		return time.Time{}, fmt.Errorf("is not a date in the order %s", order)
	}
	return time.Time{}, errNotATime
}

func firstThatFits(s string, layouts ...string) (time.Time, bool) {
	for _, layout := range layouts {
		if date, err := time.Parse(layout, s); err == nil {
			return date, true
		}
	}
	return time.Time{}, false
}
