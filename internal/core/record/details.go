package record

import (
	"encoding/binary"
	"math/bits"
	"unsafe"
)

// Details are the parts of a timer that most timers do without. They are kept
// encoded, the same in memory and in the journal, and take no space when zero.
type Details struct {
	Options
	Progress
	Failures
	End

	// Tick is the tick that the timer stands for, if that is not its deadline:
	// wall time if it repeats by the calendar or has ended, and otherwise log time.
	Tick       int64
	ExtraRun   int64 // 1 if this firing was added before Tick, which is still to come
	Hold       int64 // log time before which a retry or a grace keeps it pending
	BurstStart int64 // log time of the first call since a firing was last sent
	Rank       int64 // an earlier generation whose place in line it keeps
	Missed     int64
}

// Options are what Schedule set.
type Options struct {
	Period
	Bounds
	MaxDelayMs, GraceMs, MaxAttempts int64
	Headers                          string // encoded
}

// A Period is how a timer repeats. It is zero for a one-shot timer.
type Period struct {
	EveryMs, EveryDays, EveryMonths int64
	Cron, Zone                      string
}

// Repeats reports whether the timer has ticks.
func (p *Period) Repeats() bool { return p.EveryMs != 0 || p.ByCalendar() }

// ByCalendar reports whether its ticks follow the wall clock.
func (p *Period) ByCalendar() bool { return p.Cron != "" || p.EveryDays != 0 || p.EveryMonths != 0 }

// Bounds say which of a period's ticks fire, and how late.
type Bounds struct{ NotBeforeMs, UntilMs, MaxTicks, JitterMs int64 }

// Progress is what a repeating timer keeps from one tick to the next.
type Progress struct {
	Anchor               int64 // for EveryDays and EveryMonths, a calendar.Anchor
	Ticks, LastSuccessMs int64
}

// End is how a timer in the history ended. EndedBy is set from when a Stop comes too late.
type End struct {
	Ending, EndedMs int64
	EndedBy         string
}

// Failures are what has gone wrong since the timer was last acked.
type Failures struct {
	Failed, LastFailedMs int64
	LastError            string
	LastCause            int64 // stands for a LastError in timerd's own words
	TicksGivenUp         int64
}

// A Mask has a bit for each of the details that is set.
type Mask uint16

// The bits that are asked about for every timer, as testing one is quicker than decoding.
const (
	HasGraceMs      Mask = 1 << 2
	HasLastFailedMs Mask = 1 << 5
	HasHold         Mask = 1 << 7
	HasRank         Mask = 1 << 9

	firstMaskBits = 15
	// hasMore says that a uvarint follows the mask, with the bits of the later details.
	hasMore = 1 << firstMaskBits
)

// Has reports whether encoded details have any of these set.
func Has(encoded []byte, wanted Mask) bool {
	return len(encoded) > 0 && Mask(binary.LittleEndian.Uint16(encoded))&wanted != 0
}

// HasOnlyHeaders reports whether encoded details have headers and nothing else.
func HasOnlyHeaders(encoded []byte) bool {
	const headersBit = 16
	return len(encoded) > 2 && binary.LittleEndian.Uint16(encoded) == hasMore && encoded[2] == 1<<(headersBit-firstMaskBits)
}

// A detail is the place of a number or a text in Details.
type detail struct {
	offset uintptr
	isText bool
}

func (f detail) number(d *Details) *int64 { return (*int64)(unsafe.Add(unsafe.Pointer(d), f.offset)) }
func (f detail) text(d *Details) *string  { return (*string)(unsafe.Add(unsafe.Pointer(d), f.offset)) }

// layout lists the details in their stored order. New ones go at the end.
// It has offsets, as making a list of pointers took longer than the encoding (BenchmarkDetails).
var layout = func() [30]detail {
	d := new(Details)
	offset := func(field unsafe.Pointer) uintptr { return uintptr(field) - uintptr(unsafe.Pointer(d)) }
	number := func(field *int64) detail { return detail{offset(unsafe.Pointer(field)), false} }
	text := func(field *string) detail { return detail{offset(unsafe.Pointer(field)), true} }
	return [...]detail{
		number(&d.EveryMs), number(&d.MaxDelayMs), number(&d.GraceMs), number(&d.MaxAttempts),
		number(&d.Failed), number(&d.LastFailedMs), number(&d.Tick), number(&d.Hold),
		number(&d.BurstStart), number(&d.Rank), number(&d.Missed),
		text(&d.Cron), text(&d.Zone), text(&d.LastError),
		number(&d.LastCause), number(&d.TicksGivenUp),
		text(&d.Headers), number(&d.Ending), number(&d.EndedMs), text(&d.EndedBy),
		number(&d.Ticks), number(&d.LastSuccessMs), number(&d.JitterMs),
		number(&d.EveryDays), number(&d.EveryMonths), number(&d.Anchor),
		number(&d.NotBeforeMs), number(&d.UntilMs), number(&d.MaxTicks), number(&d.ExtraRun),
	}
}()

// Encode overwrites b with a mask of the details that are set, and then those details.
func (d *Details) Encode(b []byte) []byte {
	var mask uint64
	for i, f := range &layout {
		if f.isText && *f.text(d) != "" || !f.isText && *f.number(d) != 0 {
			mask |= 1 << i
		}
	}
	switch b = b[:0]; {
	case mask >= hasMore:
		b = binary.AppendUvarint(binary.LittleEndian.AppendUint16(b, uint16(mask)|hasMore), mask>>firstMaskBits)
	case mask != 0:
		b = binary.LittleEndian.AppendUint16(b, uint16(mask))
	}
	for ; mask != 0; mask &= mask - 1 {
		if f := layout[bits.TrailingZeros64(mask)]; f.isText {
			b = appendField(b, *f.text(d))
		} else {
			b = binary.AppendUvarint(b, uint64(*f.number(d)))
		}
	}
	return b
}

// Decode fills in a zero d, and reports whether b was well formed. The texts point into b.
func (d *Details) Decode(b []byte) bool {
	if len(b) == 0 {
		return true
	}
	r := reader{rest: b}
	mask := uint64(binary.LittleEndian.Uint16(r.fixed(2)))
	if mask&hasMore != 0 {
		more := r.uvarint()
		if more>>(len(layout)-firstMaskBits) != 0 {
			return false
		}
		mask = mask&^hasMore | more<<firstMaskBits
	}
	for ; mask != 0; mask &= mask - 1 {
		if f := layout[bits.TrailingZeros64(mask)]; f.isText {
			*f.text(d) = View(r.field())
		} else {
			*f.number(d) = int64(r.uvarint())
		}
	}
	return !r.short && len(r.rest) == 0
}
