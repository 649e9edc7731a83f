package queue

import (
	"encoding/binary"
	"math/bits"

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
	hasHold    = 1 << 7
	hasRank    = 1 << 9
)

// layout lists the fields in their stored order, which must not change.
func (d *details) layout() ([11]*int64, [3]*string) {
	return [...]*int64{
		&d.everyMs, &d.maxDelayMs, &d.graceMs, &d.maxAttempts, &d.failed, &d.lastFailedMs,
		&d.tick, &d.hold, &d.burstStart, &d.rank, &d.missed,
	}, [...]*string{&d.cron, &d.zone, &d.lastError}
}

// encode overwrites b with a mask of the fields that are set, then those fields.
func (d *details) encode(b []byte) []byte {
	if *d == (details{}) {
		return b[:0]
	}
	b = append(b[:0], 0, 0)
	var mask uint16
	numbers, texts := d.layout()
	for i, number := range numbers {
		if *number != 0 {
			mask |= 1 << i
			b = binary.AppendUvarint(b, uint64(*number))
		}
	}
	for i, text := range texts {
		if *text != "" {
			mask |= 1 << (len(numbers) + i)
			b = appendField(b, *text)
		}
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
	numbers, texts := d.layout()
	for mask := binary.LittleEndian.Uint16(r.fixed(2)); mask != 0; mask &= mask - 1 {
		switch i := bits.TrailingZeros16(mask); {
		case i < len(numbers):
			*numbers[i] = int64(r.uvarint())
		case i < len(numbers)+len(texts):
			*texts[i-len(numbers)] = string(r.field())
		default:
			return false
		}
	}
	return !r.short && len(r.rest) == 0
}
