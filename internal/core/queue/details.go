package queue

import (
	"encoding/binary"
	"math/bits"
	"slices"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// details are the parts of a timer that most timers do without. They are kept
// encoded, the same in memory and in the journal, and take no space when zero.
type details struct {
	options
	failures

	tick       int64 // a snoozed repeating timer's real tick: wall time for cron, else log time
	hold       int64 // log time before which a retry or a grace keeps it pending
	burstStart int64 // log time of the first call since a firing was last sent
	rank       int64 // an earlier generation whose place in line it keeps
	missed     int64
}

type options struct {
	everyMs, maxDelayMs, graceMs, maxAttempts int64
	cron, zone                                string
}

type failures struct {
	failed, lastFailedMs int64
	lastError            string
	lastCause            int64 // stands for a lastError in timerd's own words
	ticksGivenUp         int64
}

// The failures that timerd itself reports take one byte, so that they fit in answerCost.
const (
	causeNack = iota
	causeAckTimeout
	causeConnectionLost
	causeReasonDropped
)

var causes = [...]string{
	causeAckTimeout:     "ack timeout",
	causeConnectionLost: "its consumer's connection kept breaking, even with this firing alone; the handler may be crashing the process",
	causeReasonDropped:  "(no room to keep the reason)",
}

// shortenError undoes describe, so that a restored timer is no larger than it was.
func (f *failures) shortenError() {
	if cause := slices.Index(causes[:], f.lastError); cause > causeNack {
		f.lastError, f.lastCause = "", int64(cause)
	}
}

func (f *failures) describe() string {
	if f.lastCause > causeNack && f.lastCause < int64(len(causes)) {
		return causes[f.lastCause]
	}
	return f.lastError
}

func optionsOf(o *pb.Options) options {
	if o == nil {
		return options{}
	}
	return options{o.EveryMs, o.MaxDelayMs, o.GraceMs, int64(o.MaxAttempts), o.Cron, o.TimeZone}
}

func (o *options) repeats() bool { return o.everyMs != 0 || o.cron != "" }

// The bits of the mask that firing asks about for every timer.
const (
	hasGraceMs = 1 << 2
	hasFailed  = 1 << 5 // lastFailedMs, which outlasts a tick
	hasHold    = 1 << 7
	hasRank    = 1 << 9
	hasAnswer  = hasFailed | hasRank
)

// A field points to one of the details: a number or a text.
type field struct {
	number *int64
	text   *string
}

// layout lists the fields in their stored order, to which only the end may be added.
func (d *details) layout() [16]field {
	return [...]field{
		{number: &d.everyMs}, {number: &d.maxDelayMs}, {number: &d.graceMs}, {number: &d.maxAttempts},
		{number: &d.failed}, {number: &d.lastFailedMs}, {number: &d.tick}, {number: &d.hold},
		{number: &d.burstStart}, {number: &d.rank}, {number: &d.missed},
		{text: &d.cron}, {text: &d.zone}, {text: &d.lastError},
		{number: &d.lastCause}, {number: &d.ticksGivenUp},
	}
}

// encode overwrites b with a mask of the fields that are set, then those fields.
func (d *details) encode(b []byte) []byte {
	if *d == (details{}) {
		return b[:0]
	}
	b = append(b[:0], 0, 0)
	var mask uint16
	for i, f := range d.layout() {
		switch {
		case f.number != nil && *f.number != 0:
			b = binary.AppendUvarint(b, uint64(*f.number))
		case f.text != nil && *f.text != "":
			b = appendField(b, *f.text)
		default:
			continue
		}
		mask |= 1 << i
	}
	binary.LittleEndian.PutUint16(b, mask)
	return b
}

// decode fills in a zero d, and reports whether b was well formed.
func (d *details) decode(b []byte) bool {
	if len(b) == 0 {
		return true
	}
	r := reader{rest: b}
	layout := d.layout()
	for mask := binary.LittleEndian.Uint16(r.fixed(2)); mask != 0; mask &= mask - 1 {
		if f := layout[bits.TrailingZeros16(mask)]; f.number != nil {
			*f.number = int64(r.uvarint())
		} else {
			*f.text = string(r.field())
		}
	}
	return !r.short && len(r.rest) == 0
}
