package load

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"
	"time"
)

// MaxTimers is the most timers that a plan can number.
const MaxTimers = math.MaxInt32

const idLen = 16

// A Plan describes Count timers. Everything about a timer follows from its
// number, so that the load generator keeps next to nothing for each.
type Plan struct {
	Queues  []string // Timers are dealt out over these in turn.
	Count   int
	First   int // Offsets the ids, so that plans can share a queue.
	Payload int // In bytes.
	Every   time.Duration

	// Deadlines lie in Window from Start: rising with the number, or at random.
	// They are whole milliseconds.
	Start  time.Time
	Window time.Duration
	Random bool
}

// deadlineMs returns when timer n is due.
func (p *Plan) deadlineMs(n int) int64 {
	at := float64(n) / float64(p.Count)
	if p.Random {
		at = unit(n, uint64(p.Start.UnixMilli()))
	}
	return p.Start.UnixMilli() + int64(at*float64(p.Window.Milliseconds()))
}

// fill completes timers whose Number is set.
func (p *Plan) fill(batch []Timer, payload []byte) {
	ids := make([]byte, 0, len(batch)*idLen)
	for i := range batch {
		// An id starts with a hash, or ordered indexes would only ever be appended to.
		n := uint64(p.First + batch[i].Number)
		var raw [idLen / 2]byte
		binary.BigEndian.PutUint64(raw[:], mix(n)<<32|n)
		ids = hex.AppendEncode(ids, raw[:])
	}
	all := string(ids)
	for i := range batch {
		n := batch[i].Number
		batch[i] = Timer{
			Number: n, Queue: p.Queues[n%len(p.Queues)], ID: all[i*idLen:][:idLen],
			DeadlineMs: p.deadlineMs(n), Every: p.Every, Payload: payload,
		}
	}
}

// number returns which of the plan's timers has this id, if any.
func (p *Plan) number(id string) (n int, ok bool) {
	if len(id) != idLen {
		return 0, false
	}
	raw, err := strconv.ParseUint(id, 16, 64)
	low := raw & math.MaxUint32
	n = int(low) - p.First
	return n, err == nil && raw == mix(low)<<32|low && 0 <= n && n < p.Count
}

// stride returns a step that visits every timer once, far from the one before.
func (p *Plan) stride() int {
	for step := int(float64(p.Count)/math.Phi) + 1; ; step++ {
		a, b := step, p.Count
		for b != 0 {
			a, b = b, a%b
		}
		if a == 1 {
			return step
		}
	}
}

// unit hashes n to [0, 1).
func unit(n int, salt uint64) float64 {
	return float64(mix(mix(salt)+uint64(n))>>11) / (1 << 53)
}

func mix(x uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	x = (x + 1) * odd
	x = (x ^ x>>32) * odd
	return x ^ x>>29
}
