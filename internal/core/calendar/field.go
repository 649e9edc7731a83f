package calendar

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A field is one position in a cron line.
type field struct {
	name     string
	min, max int
	cycle    int      // how many different values it has
	names    []string // of the values from min
	takes    string   // for error messages
}

var (
	dayField     = &field{"day of month", 1, 31, 31, nil, "1 to 31, L, L-3, LW or 15W"}
	weekdayField = &field{"weekday", 0, 7, 7, // Sunday is both 0 and 7
		strings.Fields("sunday monday tuesday wednesday thursday friday saturday"), "SUN to SAT, 0 to 7, MON#1 or FRIL"}

	fields = [...]*field{
		{"second", 0, 59, 60, nil, "0 to 59"},
		{"minute", 0, 59, 60, nil, "0 to 59"},
		{"hour", 0, 23, 24, nil, "0 to 23"},
		dayField,
		{"month", 1, 12, 12, strings.Fields("january february march april may june july august september october november december"), "JAN to DEC or 1 to 12"},
		weekdayField,
	}
)

// A choice is what the text of one field chooses.
type choice struct {
	values   set
	days     dayTable // only for the two day fields
	star     bool     // it has a "*" or "?" with no step
	periodic bool     // it steps all the way round, as "*" and "*/5" do
}

// field reads a list of terms.
func (p parser) field(f *field, text string) (c choice, err error) {
	for term := range strings.SplitSeq(text, ",") {
		lower := strings.ToLower(term)
		switch {
		case term == "":
			if p.strict {
				err = fmt.Errorf("%.20q has a stray comma", text)
			}
		case term[0] == '*' || term[0] == '?':
			err = p.addRange(&c, f, term)
		case f == dayField && strings.ContainsAny(lower, "lw"):
			err = f.refuseUnless(c.addRelativeDay(lower), term)
		case f == weekdayField && (strings.Contains(lower, "#") || strings.HasSuffix(lower, "l")):
			err = f.refuseUnless(c.addNthWeekday(lower), term)
		default:
			err = p.addRange(&c, f, term)
		}
		if err != nil {
			return c, err
		}
	}
	c.periodic = c.periodic || c.values.size() == f.cycle
	switch f {
	case dayField:
		c.days.add(func(int, time.Weekday) set { return c.values })
	case weekdayField:
		c.days.add(func(_ int, first time.Weekday) set {
			week := (c.values | c.values<<7) >> first & 0x7f // the month's first seven days
			return (week | week<<7 | week<<14 | week<<21 | week<<28) << 1
		})
	}
	return c, nil
}

func (f *field) refuseUnless(ok bool, term string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("%.20q is not allowed: use %s, or *, a list (a,b), a range (a-b) or a step (*/n)", term, f.takes)
}

// value reads a number, or a name of at least three letters. It checks no bounds.
func (f *field) value(text string) (n int, ok bool) {
	text = strings.ToLower(text)
	for i, name := range f.names {
		if len(text) >= 3 && strings.HasPrefix(name, text) {
			return f.min + i, true
		}
	}
	n, err := strconv.Atoi(text)
	return n, err == nil && n >= 0
}

// addRange reads "*", "a" or "a-b", each with or without a step.
func (p parser) addRange(c *choice, f *field, term string) error {
	span, stepText, stepped := strings.Cut(term, "/")
	step := 1
	if stepped {
		var err error
		if step, err = strconv.Atoi(stepText); err != nil || step < 1 {
			return fmt.Errorf("the step in %.20q must be a number from 1 to %d", term, f.cycle)
		}
		if p.strict && step > f.cycle {
			return fmt.Errorf("the step in %.20q is over %d, and a step starts afresh each time round; for a longer period use every_ms, every_days or every_months", term, f.cycle)
		}
		step = min(step, f.cycle+1) // any longer step chooses the same, and could overflow
	}
	low, high, star, ok := p.bounds(f, span, stepped)
	if !ok {
		return f.refuseUnless(false, term)
	}
	if p.strict && f == weekdayField && stepped && !star && !strings.Contains(span, "-") && low%7 != 0 && (7-low)%step == 0 {
		return fmt.Errorf("%.20q includes Sunday in some crons and not in others: write %s-SUN/%d or %[2]s-SAT/%[3]d", term, weekdayName(low), step)
	}
	c.star = c.star || star && step == 1
	c.periodic = c.periodic || low < f.min+step && high+step > f.max && low+step <= high
	if low > high { // it wraps round, as 22-2 does
		high += f.cycle
		if f == weekdayField && low > 7 {
			low-- // in a stored line, 8 is Sunday yet again
		}
	}
	for n := low; n <= high; n += step {
		c.values |= 1 << (f.min + (n-f.min)%f.cycle)
	}
	return nil
}

// bounds reads the two ends of a range.
func (p parser) bounds(f *field, span string, stepped bool) (low, high int, star, ok bool) {
	from, to, ranged := strings.Cut(span, "-")
	if from == "*" || from == "?" {
		// A stored line may have anything after "*-", and "?" in any field.
		return f.min, f.max, true, !p.strict || !ranged && (from == "*" || f == dayField || f == weekdayField)
	}
	low, lowOK := f.value(from)
	high, highOK := low, true
	if ranged {
		high, highOK = f.value(to)
	} else if stepped {
		high = f.max
	}
	// A stored line may wrap from beyond the field's end, as the hours 24-6 do.
	inside := low <= f.max && high >= f.min
	return low, high, false, lowOK && highOK && low >= f.min && high <= f.max && (inside || !p.strict)
}

// addRelativeDay reads "l" (the last day) or "l-3" (three days before it), or one
// of those or a number followed by "w" (the nearest day from Monday to Friday).
func (c *choice) addRelativeDay(term string) bool {
	term, working := strings.CutSuffix(term, "w")
	if term == "l" {
		term = "l-0"
	}
	term, fromEnd := strings.CutPrefix(term, "l-")
	n, ok := dayField.value(term)
	if !ok || fromEnd && n > 30 || !fromEnd && (n < 1 || n > 31) {
		return false
	}
	c.days.add(func(length int, first time.Weekday) set {
		day := n
		if fromEnd {
			day = length - n
		}
		if day < 1 || day > length {
			return 0
		}
		if working {
			day = nearestWorkingDay(day, length, first)
		}
		return 1 << day
	})
	return true
}

// nearestWorkingDay never leaves the month.
func nearestWorkingDay(day, length int, first time.Weekday) int {
	switch weekday := (first + time.Weekday(day-1)) % 7; {
	case weekday == time.Saturday && day == 1:
		return 3
	case weekday == time.Saturday:
		return day - 1
	case weekday == time.Sunday && day == length:
		return day - 2
	case weekday == time.Sunday:
		return day + 1
	}
	return day
}

// addNthWeekday reads "mon#2" (the second Monday), or "monl" or "mon#l" (the last).
func (c *choice) addNthWeekday(term string) bool {
	name, which, numbered := strings.Cut(term, "#")
	if !numbered {
		name, which = strings.TrimSuffix(term, "l"), "l"
	}
	weekday, ok := weekdayField.value(name)
	nth, _ := strconv.Atoi(which)
	if !ok || weekday > 7 || which != "l" && (nth < 1 || nth > 5) {
		return false
	}
	c.days.add(func(length int, first time.Weekday) set {
		day := 1 + (weekday+7-int(first))%7
		if which == "l" {
			return 1 << (day + (length-day)/7*7)
		}
		return 1 << (day + (nth-1)*7)
	})
	return true
}

func weekdayName(n int) string { return strings.ToUpper(weekdayField.names[n%7][:3]) }
