package calendar

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	gocron "github.com/netresearch/go-cron"
)

const format1Options = gocron.SecondOptional | gocron.Minute | gocron.Hour | gocron.Dom | gocron.Month | gocron.Dow | gocron.Descriptor | gocron.DowOrDom

var steppedWeekdays = regexp.MustCompile(`([^,/\s-]+)-([^,/\s-]+)/`)

// stepsPastSunday reports a weekday range like SAT-TUE/2, in which go-cron counts Sunday twice.
func stepsPastSunday(expression string) bool {
	words := strings.Fields(expression)
	for _, match := range steppedWeekdays.FindAllStringSubmatch(words[len(words)-1], -1) {
		low, _ := weekdayField.value(match[1])
		if high, _ := weekdayField.value(match[2]); low > high && low <= 7 {
			return true
		}
	}
	return false
}

// sameAsFormat1 compares a line's ticks with those of the parser that accepted the lines in stored format 1.
func sameAsFormat1(t *testing.T, expression string) (compared bool) {
	t.Helper()
	parsed, _ := gocron.MustNewParser(format1Options).WithMaxSearchYears(9).Parse(strings.TrimSpace(expression))
	spec, ok := parsed.(*gocron.SpecSchedule)
	const star = 1 << 63
	if !ok || strings.Contains(expression, "TZ=") || spec.Second&^star == 0 || spec.Minute&^star == 0 || spec.Hour&^star == 0 {
		return false
	}
	spec.Location = time.UTC
	if spec.Next(time.Unix(0, 0).UTC()).IsZero() {
		return false
	}
	// List shows a line as valid UTF-8, and an export of that may be imported.
	for _, line := range []string{expression, strings.ToValidUTF8(expression, "\uFFFD")} {
		s := mustParse(t, line, "")
		if stepsPastSunday(expression) {
			return false
		}
		for i, from := 0, time.Unix(1.8e9, 0).UTC(); i < 12; i++ {
			want := spec.Next(from)
			if got := s.Next(from); !got.Equal(want) {
				t.Fatalf("%q: after %v comes %v, want %v", line, from, got.UTC(), want)
			}
			from = want.Add(time.Duration(i*i*i) * 17 * time.Minute)
		}
	}
	return true
}

func pick[T any](r *rand.Rand, options ...T) T { return options[r.IntN(len(options))] }

// sloppyLine makes lines with every slip that format 1 let pass.
func sloppyLine(r *rand.Rand) string {
	var words []string
	for _, f := range fields[r.IntN(2):] {
		value := func() string {
			if f.names != nil && r.IntN(3) == 0 {
				return pick(r, f.names...)[:3]
			}
			return pick(r, "", "", "", "0", "+") + fmt.Sprint(r.IntN(f.max+3))
		}
		var terms []string
		for range pick(r, 1, 1, 1, 2, 3) {
			term := pick(r, "*", "*", "?", value(), value(), value()+"-"+value(), value()+"-"+value(), pick(r, "", "*-", "*-5", "?-a-b", "*-\xff\xc2"))
			terms = append(terms, term+pick(r, "", "", "", "", fmt.Sprint("/", 1+r.IntN(4))))
		}
		words = append(words, strings.Join(terms, ","))
	}
	return strings.Join(words, pick(r, " ", " ", "\t", "\u00a0"))
}

func TestStoredLinesKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	r, compared := rand.New(rand.NewPCG(1, 1)), 0
	for range 10_000 {
		if sameAsFormat1(t, sloppyLine(r)) {
			compared++
		}
	}
	if compared < 2000 {
		t.Errorf("only %d lines were compared", compared)
	}
}

func TestRelativeDaysAgreeWithAnotherCron(t *testing.T) {
	t.Parallel()
	days := []string{"L * *", "LW * *", "1,L * MON"}
	for n := 1; n <= 30; n++ {
		days = append(days, fmt.Sprintf("L-%d * *", n), fmt.Sprintf("%dW * *", n), fmt.Sprintf("%dW,L-2 * *", n+1))
	}
	for weekday := range 8 {
		for _, which := range "12345L" {
			days = append(days, fmt.Sprintf("* * %d#%c", weekday, which))
		}
	}
	for _, day := range days {
		spec, err := gocron.MustNewParser(format1Options | gocron.Extended).Parse("0 0 " + day)
		if err != nil {
			t.Fatal(err)
		}
		s := mustParse(t, "0 0 "+day, "")
		for from := time.Unix(1.8e9, 0).UTC(); from.Year() < 2056; from = spec.Next(from) {
			if got, want := s.Next(from), spec.Next(from); !got.Equal(want) {
				t.Fatalf("%q: after %v comes %v, want %v", day, from, got.UTC(), want)
			}
		}
	}
}
