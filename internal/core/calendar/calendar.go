// Package calendar finds the ticks of a cron expression in a time zone.
//
// When the clocks change, an expression that names its hours ticks once for
// each time named: at the change if that time is skipped, and on the first pass
// if it is repeated. One that runs every hour simply follows the clock.
package calendar

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // a container often has no zone files

	cron "github.com/netresearch/go-cron"
)

const (
	everyHour = 1<<24 - 1
	// Counting more missed ticks than this would hold up the timer's queue.
	maxCounted = 4096
	maxCached  = 10_000
)

// A day matches either day field when both are given, as in crontab. A 29th of
// February can be eight years away.
var parser = cron.MustNewParser(
	cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.DowOrDom,
).WithMaxSearchYears(9)

// A Schedule is a parsed expression. It is safe for concurrent use.
type Schedule struct {
	fields cron.SpecSchedule // run on clock-face times, labelled as UTC
	zone   *time.Location
}

// cache spares each tick a parse and a zone file.
var cache = struct {
	sync.Mutex
	schedules map[[2]string]*Schedule
	zones     map[string]*time.Location
}{schedules: map[[2]string]*Schedule{}, zones: map[string]*time.Location{}}

// Check returns why a new timer may not have this expression and zone, or nil.
func Check(expression, zone string) error {
	_, err := Parse(expression, zone)
	return err
}

// Parse reads five fields, six with leading seconds, or a shorthand such as
// "@daily". The zone is an IANA name, or empty for UTC.
func Parse(expression, zone string) (*Schedule, error) {
	cache.Lock()
	defer cache.Unlock()
	if s := cache.schedules[[2]string{expression, zone}]; s != nil {
		return s, nil
	}
	if len(cache.schedules) >= maxCached {
		clear(cache.schedules)
		clear(cache.zones)
	}
	expression, zone = strings.Clone(expression), strings.Clone(zone)
	fields, err := parseFields(strings.TrimSpace(expression))
	if err != nil {
		return nil, fmt.Errorf("cron %.60q: %w", expression, err)
	}
	location := cache.zones[zone]
	if location == nil {
		// "Local" would mean something else on each machine.
		if location, err = time.LoadLocation(strings.TrimSpace(zone)); err != nil || location == time.Local {
			return nil, fmt.Errorf("time_zone %.60q is not an IANA name such as Europe/Berlin", zone)
		}
	}
	s := &Schedule{fields: *fields, zone: location}
	cache.schedules[[2]string{expression, zone}], cache.zones[zone] = s, location
	return s, nil
}

func parseFields(expression string) (*cron.SpecSchedule, error) {
	if strings.Contains(expression, "TZ=") {
		return nil, errors.New("give the zone in time_zone")
	}
	parsed, err := parser.Parse(expression)
	if err != nil {
		return nil, fmt.Errorf("%.120q", err.Error())
	}
	fields, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return nil, errors.New("it names no times of day; for a fixed period use every_ms")
	}
	fields.Location = time.UTC
	if fields.Next(time.Unix(0, 0).UTC()).IsZero() {
		return nil, errors.New("it names no day that exists")
	}
	return fields, nil
}

// Next returns the first tick after t.
func (s *Schedule) Next(t time.Time) time.Time {
	namesHours := s.fields.Hour&everyHour != everyHour
	within := t.In(s.zone) // an instant in the stretch of constant offset being searched
	for {
		start, end := within.ZoneBounds()
		if !end.IsZero() && !end.After(within) {
			// Beyond a zone's listed changes, package time ends a leap year a day early.
			end = end.Add(24 * time.Hour)
		}
		offset := offsetAt(within)
		if namesHours && !start.IsZero() {
			repeated := offsetAt(start.Add(-1)) - offset
			if secondPass := start.Add(repeated - 1); secondPass.After(t) {
				t = secondPass
			}
		}
		tick := s.fields.Next(t.UTC().Add(offset)).Add(-offset)
		if end.IsZero() || tick.Before(end) {
			return tick
		}
		if skipped := offsetAt(end) - offset; namesHours && tick.Before(end.Add(skipped)) {
			return end
		}
		t, within = end.Add(-1), end
	}
}

// Resume returns the latest tick in (last, now] and how many came before it,
// or else the next tick. The count is a lower bound once it passes 4,096.
func (s *Schedule) Resume(last, now time.Time) (tick time.Time, missed uint64) {
	tick = s.Next(last)
	for next := s.Next(tick); !next.After(now); next = s.Next(tick) {
		tick = next
		if missed++; missed == maxCounted {
			// Halve the way to now, for as long as a tick remains beyond.
			for gap := now.Sub(tick) / 2; gap > time.Second; gap /= 2 {
				if later := s.Next(tick.Add(gap)); !later.After(now) {
					tick = later
					missed++
				}
			}
		}
	}
	return tick, missed
}

func offsetAt(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}
