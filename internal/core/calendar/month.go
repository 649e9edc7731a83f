package calendar

import "time"

const secondsPerDay = 24 * 60 * 60

// A month is one month of one year, with what it takes to step to the next cheaply.
type month struct {
	year   int
	number time.Month
	start  int64 // days from 1970-01-01 to its first day
}

// split returns a reading's month, its day of that month, and its second of that day.
func split(reading int64) (m month, day, second int) {
	days, seconds := floorDiv(reading, secondsPerDay)
	m.year, m.number, day = time.Unix(reading, 0).UTC().Date()
	m.start = days - int64(day-1)
	return m, day, int(seconds)
}

// reading is the inverse of split.
func (m month) reading(day, second int) int64 {
	return (m.start+int64(day-1))*secondsPerDay + int64(second)
}

func (m month) following() month {
	if m.number == time.December {
		return month{m.year + 1, time.January, m.start + 31}
	}
	return month{m.year, m.number + 1, m.start + int64(m.length())}
}

// length returns the month's number of days.
func (m month) length() int {
	if m.number == time.February {
		return 28 + m.leapDays()
	}
	return int(monthLengths[m.number])
}

var monthLengths = [...]uint8{time.January: 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}

// leapDays is 1 in a leap year, and otherwise 0.
func (m month) leapDays() int {
	if m.year%4 == 0 && (m.year%100 != 0 || m.year%400 == 0) {
		return 1
	}
	return 0
}

// weekday returns the day of the week on which the month starts.
func (m month) weekday() time.Weekday {
	_, weekday := floorDiv(m.start+int64(time.Thursday), 7) // 1970 began on a Thursday
	return time.Weekday(weekday)
}

// floorDiv divides rounding down, so that times before 1970 work like the rest.
func floorDiv(a, b int64) (quotient, remainder int64) {
	if quotient, remainder = a/b, a%b; remainder < 0 {
		return quotient - 1, remainder + b
	}
	return quotient, remainder
}
