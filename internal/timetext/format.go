package timetext

import "time"

// Stamp writes t for programs: RFC 3339 in UTC, or nothing for the zero time.
func Stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}

const localLayout = "2006-01-02 15:04:05 MST"

// Local writes t for people. A [Reader] in the same zone reads it back.
func Local(t time.Time) string { return t.Local().Format(localLayout) }

// Relative says how far off t is: "in 5m", "now" or "2h ago".
func Relative(t time.Time) string {
	switch d := time.Until(t); {
	case d.Abs() < 50*time.Millisecond:
		return "now"
	case d < 0:
		return Roughly(d.Abs()).String() + " ago"
	default:
		return "in " + Roughly(d).String()
	}
}

// Describe is [Local] followed by [Relative].
func Describe(t time.Time) string { return Local(t) + " (" + Relative(t) + ")" }
