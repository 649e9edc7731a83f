package rival

import "math/bits"

const (
	digitBits = 8
	slots     = 1 << digitBits
	levels    = 64 / digitBits
)

// A spoke is a timer in one of a wheel's lists.
type spoke struct {
	next *spoke
	link **spoke // What points to this one; nil unless armed.
	when int64
	id   int32
}

// A wheel is Varghese and Lauck's hierarchical timing wheel. A timer's delay
// picks its level, and that digit of its deadline picks the slot. It compares
// no deadlines, but must visit every tick, and cannot tell times within one.
type wheel struct {
	Tally
	spokes []spoke
	lists  [levels][slots]*spoke
	now    int64
}

func newWheel(timers int) Structure {
	spokes := make([]spoke, timers)
	for id := range spokes {
		spokes[id].id = int32(id)
	}
	return &wheel{spokes: spokes}
}

func (w *wheel) list(level int, when int64) **spoke {
	return &w.lists[level][uint8(when>>(level*digitBits))]
}

func (w *wheel) Start(id int, when int64) {
	w.spokes[id].when = when
	w.insert(&w.spokes[id])
}

func (w *wheel) insert(s *spoke) {
	level := (bits.Len64(uint64(s.when-w.now)|1) - 1) / digitBits
	list := w.list(level, s.when)
	s.next, s.link, *list = *list, list, s
	w.Writes += 3
	if s.next != nil {
		s.next.link = &s.next
		w.Writes++
	}
}

func (w *wheel) Stop(id int) bool {
	s := &w.spokes[id]
	if s.link == nil {
		return false
	}
	*s.link = s.next
	if s.next != nil {
		s.next.link = s.link
		w.Writes++
	}
	s.link = nil
	w.Writes += 2
	return true
}

func (w *wheel) Advance(now int64, fire func(int)) {
	for w.now < now {
		w.now++
		// Each digit that has just turned over sends a slot down to finer levels.
		for level := bits.TrailingZeros64(uint64(w.now)) / digitBits; level > 0; level-- {
			for s := w.take(level); s != nil; {
				next := s.next
				w.insert(s)
				s = next
			}
		}
		for s := w.take(0); s != nil; s = s.next {
			s.link = nil
			w.Writes++
			fire(int(s.id))
		}
	}
}

// take empties the current slot of a level.
func (w *wheel) take(level int) *spoke {
	list := w.list(level, w.now)
	first := *list
	if first != nil {
		*list = nil
		w.Writes++
	}
	return first
}
