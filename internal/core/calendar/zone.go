package calendar

import (
	"fmt"
	"math"
	"regexp"
	"sort"
	"strings"
	"time"
	_ "time/tzdata" // a container often has no zone files
)

// A zone is a time zone with every change of its clocks worked out beforehand,
// since package time parses a rule afresh for each question about the future.
type zone struct {
	location *time.Location
	eras     []era // in order; the last only marks the end of time
	// machineOnly marks a name such as "localtime", which is a file on this
	// machine and may mean something else on the next.
	machineOnly bool
}

// An era is a stretch of time with one offset from UTC.
type era struct {
	start  int64 // an instant
	offset int64
	shift  int64 // how far the clocks moved at start
}

var (
	zones = cache[*zone]{limit: 2000}

	ianaName    = regexp.MustCompile(`^([A-Za-z][\w+-]*(/[A-Za-z][\w+-]*)*)?$`)
	machineName = regexp.MustCompile(`(?i)^(localtime$|posix|right/)`)
	letters     = regexp.MustCompile(`[a-z]+`)

	// The words in IANA's names that are not simply capitalized.
	irregularWords = strings.Fields(`au es of BajaNorte BajaSur ComodRivadavia DeNoronha DumontDUrville EasterIsland McMurdo
		ACT CDT CET CHAT CST EDT EET EST GB GMT HST IN LHI MDT MET MST NSW NZ PDT PRC PST ROC ROK SU UCT US UTC WET`)
)

// LoadZone returns the zone that a new timer means by a name: an IANA name in
// any case, or nothing for UTC.
func LoadZone(name string) (*time.Location, error) {
	z, err := findZone(name)
	if err != nil {
		return nil, err
	}
	if z.machineOnly {
		return nil, unknownZone(name)
	}
	return z.location, nil
}

func unknownZone(name string) error {
	return fmt.Errorf("time_zone %.60q is not an IANA name such as Europe/Berlin, America/New_York or UTC", name)
}

func findZone(name string) (*zone, error) { return zones.get(name, readZone) }

func readZone(given string) (*zone, error) {
	name := strings.TrimSpace(given)
	if spelled := respell(name); spelled != given {
		if z, err := findZone(spelled); err == nil {
			return z, nil
		}
	}
	location, err := time.LoadLocation(name)
	if err != nil || location == time.Local {
		return nil, unknownZone(given)
	}
	return &zone{location, erasOf(location), !ianaName.MatchString(name) || machineName.MatchString(name)}, nil
}

// respell writes a name as IANA would: "america/new york" is America/New_York.
func respell(name string) string {
	return letters.ReplaceAllStringFunc(strings.ToLower(strings.ReplaceAll(name, " ", "_")), func(word string) string {
		for _, irregular := range irregularWords {
			if strings.EqualFold(word, irregular) {
				return irregular
			}
		}
		return strings.ToUpper(word[:1]) + word[1:]
	})
}

// erasOf covers every time that fits in 64 bits of nanoseconds, as deadlines do.
func erasOf(location *time.Location) []era {
	t, last := time.Unix(0, math.MinInt64).In(location), time.Unix(0, math.MaxInt64)
	eras := []era{{start: math.MinInt64 / 2, offset: offsetAt(t)}}
	for t.Before(last) {
		_, end := t.ZoneBounds()
		if end.IsZero() {
			break
		}
		if !end.After(t) {
			// Beyond a zone's listed changes, package time ends a leap year a day early.
			end = t.Add(24 * time.Hour)
		}
		t = end
		if shift := offsetAt(t) - eras[len(eras)-1].offset; shift != 0 {
			eras = append(eras, era{t.Unix(), offsetAt(t), shift})
		}
	}
	return append(eras, era{start: math.MaxInt64})
}

func offsetAt(t time.Time) int64 {
	_, seconds := t.Zone()
	return int64(seconds)
}

// eraAt returns the index of the era that holds an instant.
func (z *zone) eraAt(instant int64) int {
	return sort.Search(len(z.eras), func(i int) bool { return z.eras[i].start > instant }) - 1
}
