package queue

import (
	"cmp"
	"strings"
	"unicode"
	"unicode/utf8"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/calendar"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/core/settings"
	"github.com/timerd/timerd/internal/refusal"
)

// optionsOf returns o with the headers that readHeaders last read.
func (tx *txn) optionsOf(o *pb.Options) record.Options {
	if o == nil {
		return record.Options{Headers: record.View(tx.headers)}
	}
	return record.Options{
		Period:     record.Period{EveryMs: o.EveryMs, EveryDays: int64(o.EveryDays), EveryMonths: int64(o.EveryMonths), Cron: o.Cron, Zone: o.TimeZone},
		Bounds:     record.Bounds{NotBeforeMs: o.NotBeforeMs, UntilMs: o.UntilMs, MaxTicks: int64(o.MaxTicks), JitterMs: o.JitterMs},
		MaxDelayMs: o.MaxDelayMs, GraceMs: o.GraceMs, MaxAttempts: int64(o.MaxAttempts), Headers: record.View(tx.headers),
	}
}

// describeOptions undoes optionsOf. It returns nil if none is set.
func describeOptions(o *record.Options, priority int) *pb.Options {
	described := &pb.Options{
		Priority: pb.Priority(priority), MaxAttempts: uint32(o.MaxAttempts), MaxDelayMs: o.MaxDelayMs, GraceMs: o.GraceMs,
		EveryMs: o.EveryMs, EveryDays: uint32(o.EveryDays), EveryMonths: uint32(o.EveryMonths), TimeZone: strings.Clone(o.Zone),
		Cron:        strings.ToValidUTF8(strings.Clone(o.Cron), "\uFFFD"), // format 1 can hold other bytes, which protobuf refuses
		NotBeforeMs: o.NotBeforeMs, UntilMs: o.UntilMs, MaxTicks: uint32(o.MaxTicks), JitterMs: o.JitterMs,
	}
	if described.SizeVT() == 0 {
		return nil
	}
	return described
}

// addHeaders decodes headers into a map, which it makes if need be. They point into encoded.
func addHeaders(to map[string]string, encoded []byte) map[string]string {
	for key, value := range record.Headers(encoded) {
		if to == nil {
			to = map[string]string{}
		}
		to[key] = value
	}
	return to
}

// readHeaders checks headers and encodes them into tx, in one pass, as starting on a map is slow.
func (tx *txn) readHeaders(headers map[string]string) *refusal.Error {
	size := 0
	tx.headers = tx.headers[:0]
	for key, value := range headers {
		switch size += len(key) + len(value); {
		case key == "":
			return refusal.Invalid("a header has no name")
		case !utf8.ValidString(key) || !utf8.ValidString(value):
			return refusal.Invalid("header %.40q is not UTF-8", key)
		case !printableASCII(key) && strings.ContainsFunc(key, unicode.IsControl):
			return refusal.Invalid("the name of header %.40q has a control character", key)
		case size <= pb.MaxHeaders:
			tx.headers = record.AppendPair(tx.headers, key, value)
		}
	}
	if size > pb.MaxHeaders {
		return refusal.Invalid("headers are %d bytes; the limit is %d", size, pb.MaxHeaders)
	}
	return nil
}

func (tx *txn) checkOptions(o *pb.Options) *refusal.Error {
	if o == nil {
		return nil
	}
	var periods []string
	for i, set := range [...]bool{o.EveryMs != 0, o.Cron != "", o.EveryDays != 0, o.EveryMonths != 0} {
		if set {
			periods = append(periods, [...]string{"every_ms", "cron", "every_days", "every_months"}[i])
		}
	}
	switch text := utf8.RuneCountInString(o.Cron) + len(o.TimeZone); {
	case o.Priority < 0 || o.Priority > pb.Priority_PRIORITY_IDLE:
		return refusal.Invalid("priority %d is not one of the five levels", o.Priority)
	case len(periods) > 1:
		return refusal.Invalid("set at most one of %s and %s", periods[0], periods[1])
	case o.TimeZone != "" && (len(periods) == 0 || o.EveryMs != 0):
		return refusal.Invalid("time_zone applies only to cron, every_days and every_months")
	case text > maxCron:
		return refusal.Invalid("cron and time_zone are %d characters; the limit is %d", text, maxCron)
	case len(periods) == 0 && (o.NotBeforeMs != 0 || o.UntilMs != 0 || o.MaxTicks != 0):
		return refusal.Invalid("not_before_ms, until_ms and max_ticks apply only to a timer that repeats")
	case o.UntilMs != 0 && o.NotBeforeMs > o.UntilMs:
		return refusal.Invalid("not_before_ms is %d, which is after until_ms, %d", o.NotBeforeMs, o.UntilMs)
	}
	return cmp.Or(
		settings.CheckDuration("every_ms", o.EveryMs), settings.CheckDuration("max_delay_ms", o.MaxDelayMs),
		settings.CheckDuration("grace_ms", o.GraceMs), settings.CheckDuration("jitter_ms", o.JitterMs),
		tx.checkInstantIfSet("not_before_ms", o.NotBeforeMs), tx.checkInstantIfSet("until_ms", o.UntilMs),
	)
}

// checkNewPeriod is stricter than the rule for a timer that is restored, which keeps the meaning that it had.
func checkNewPeriod(o *pb.Options) *refusal.Error {
	var err error
	if o.GetCron() != "" {
		err = calendar.Check(o.Cron, o.TimeZone)
	} else if o.GetTimeZone() != "" {
		_, err = calendar.LoadZone(o.TimeZone)
	}
	if err != nil {
		return refusal.Invalid("%v", err)
	}
	return nil
}
