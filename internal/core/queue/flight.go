package queue

import (
	"math"
	"math/bits"
	"time"

	"github.com/timerd/timerd/shard"
)

// A flight is a firing that has been sent and not yet answered.
type flight struct {
	t          *timer
	holding    *holding
	delivery   uint64
	expires    int64
	prev, next uint32
}

// A holding is the flights that one watcher has in one stripe, whose lock guards it.
//
// They all have the same timeout, so a list in the order sent is also in order
// of expiry, and one engine timer serves them all.
type holding struct {
	w           *Watcher
	s           *stripe
	first, last uint32
	landed      int // flights that have ended, and whose credit the watcher has yet to get back
	expiry      *shard.Timer
	armed       bool
}

// flights is a stripe's flights. Place 0 stands for none.
type flights struct {
	all       []flight
	taken     []uint64 // a bit for each place
	fullWords int      // taken begins with at least this many that have no vacant place
	used      int
}

// keptFlights is how many places an idle stripe with a watcher holds on to.
const keptFlights = 1 << 14

func (tb *table) flightOf(t *timer) *flight { return &tb.s.flights.all[t.Value.link] }

func (s *stripe) holdingOf(w *Watcher) *holding {
	h := s.holdings[w]
	if h == nil {
		if s.holdings == nil {
			s.holdings = map[*Watcher]*holding{}
		}
		h = &holding{w: w, s: s}
		s.holdings[w] = h
	}
	return h
}

// eachHolding calls f with each of w's holdings, under its stripe's lock. It may meet a flight twice.
func (tx *txn) eachHolding(w *Watcher, f func(*holding)) {
	tx.eachStripe(w.q, func(s *stripe) {
		if h := s.holdings[w]; h != nil {
			f(h)
		}
	})
}

// launch starts a delivery of t. The caller has taken the watcher's credit for it.
func (tx *txn) launch(tb *table, t *timer, h *holding, delivery uint64, expires int64) {
	t.Value.link = tb.s.flights.add(flight{t: t, holding: h, delivery: delivery, expires: expires})
	tx.enter(tb, t, inFlight)
}

// land ends t's delivery, if it has one. The caller goes on to place or remove the timer.
func (tx *txn) land(tb *table, t *timer) {
	if t.Value.state() != inFlight {
		return
	}
	h := tb.s.flights.remove(t.Value.link).holding
	if h.landed++; h.landed == 1 {
		tb.s.landed = append(tb.s.landed, h)
	}
	tx.enter(tb, t, pending)
}

// handBack ends t's delivery with no attempt spent.
func (tx *txn) handBack(tb *table, t *timer) {
	tx.land(tb, t)
	tx.place(tb, t)
}

// maybeClose lets go of a holding that has neither a stream nor a flight.
func (h *holding) maybeClose() {
	if s := h.s; h.first == 0 && h.w.detached.Load() {
		h.stopExpiry()
		if delete(s.holdings, h.w); len(s.holdings) == 0 {
			s.flights = flights{}
		}
	}
}

// noteAnswer notes that t's watcher, if it has one, is responsive, and that t did not crash it.
func (tb *table) noteAnswer(t *timer) {
	t.Value.setSends(min(t.Value.sends(), sentAgain))
	if t.Value.state() == inFlight {
		if w := tb.flightOf(t).holding.w; w.silent.Load() {
			w.silent.Store(false)
		}
	}
}

// renew restarts the ack timeout of one of h's flights.
func (tx *txn) renew(h *holding, i uint32) {
	fs := &h.s.flights
	fs.unlink(i)
	fs.all[i].expires = tx.now + h.w.timeout
	fs.link(i)
}

// renewSince restarts the ack timeouts that were started at or after a time.
func (tx *txn) renewSince(h *holding, since int64) {
	all := h.s.flights.all
	for i := h.last; i != 0 && all[i].expires-h.w.timeout >= since; i = all[i].prev {
		all[i].expires = max(all[i].expires, tx.now+h.w.timeout)
	}
	tx.maybeArmExpiry(h)
}

// add takes the lowest vacant place, so that one Take's flights lie together
// and share no cache line with another P's (BenchmarkTakeAndAckParallel).
func (fs *flights) add(f flight) uint32 {
	if fs.all == nil {
		fs.all, fs.taken = make([]flight, 1), []uint64{1}
	}
	for fs.taken[fs.fullWords] == math.MaxUint64 {
		if fs.fullWords++; fs.fullWords == len(fs.taken) {
			fs.taken = append(fs.taken, 0)
		}
	}
	bit := bits.TrailingZeros64(^fs.taken[fs.fullWords])
	fs.taken[fs.fullWords] |= 1 << bit
	i := uint32(64*fs.fullWords + bit)
	if int(i) == len(fs.all) {
		fs.all = append(fs.all, flight{})
	}
	fs.used++
	fs.all[i] = f
	fs.link(i)
	return i
}

func (fs *flights) remove(i uint32) flight {
	fs.unlink(i)
	removed := fs.all[i]
	fs.all[i], fs.fullWords = flight{}, min(fs.fullWords, int(i/64))
	fs.taken[i/64] &^= 1 << (i % 64)
	if fs.used--; fs.used == 0 && len(fs.all) > keptFlights {
		*fs = flights{}
	}
	return removed
}

func (fs *flights) link(i uint32) {
	f := &fs.all[i]
	f.prev, f.next = f.holding.last, 0
	if f.prev != 0 {
		fs.all[f.prev].next = i
	} else {
		f.holding.first = i
	}
	f.holding.last = i
}

func (fs *flights) unlink(i uint32) {
	f := &fs.all[i]
	if f.prev != 0 {
		fs.all[f.prev].next = f.next
	} else {
		f.holding.first = f.next
	}
	if f.next != 0 {
		fs.all[f.next].prev = f.prev
	} else {
		f.holding.last = f.prev
	}
}

// maybeArmExpiry makes sure that the engine will call expire by the first flight's timeout.
func (tx *txn) maybeArmExpiry(h *holding) {
	if h.armed || h.first == 0 {
		return
	}
	h.armed = true
	wait := time.Duration(h.s.flights.all[h.first].expires - tx.now)
	if h.expiry == nil {
		h.expiry = tx.n.set.AfterFunc(wait, h.expire)
	} else {
		h.expiry.Reset(wait)
	}
}

func (h *holding) stopExpiry() {
	if h.expiry != nil {
		h.expiry.Stop()
	}
}

// expire ends a stride of the flights that have timed out, and arms itself for the rest.
func (h *holding) expire() {
	w := h.w
	tx := w.n.begin()
	defer tx.end()
	if !tx.lock(h.s) {
		return
	}
	h.armed = false
	for n := 0; n < stride && h.first != 0; n++ {
		f := h.s.flights.all[h.first]
		if f.expires > tx.now {
			break
		}
		switch unsent := w.unsentFrom.Load(); {
		case unsent != 0 && f.delivery >= unsent, w.n.skipping.Load() > 0: // it is waiting for the journal, or a test has moved the clock
			tx.renew(h, h.first)
		case h.s.tableOf(f.t).p.lapsedSince(f.expires - w.timeout):
			tx.renew(h, h.first)
		case w.excused.Load(): // it may never have reached the consumer
			tx.handBack(h.s.tableOf(f.t), f.t)
		default:
			w.fallSilent()
			tx.fail(h.s.tableOf(f.t), f.t, failure{cause: causeAckTimeout})
		}
	}
	tx.maybeArmExpiry(h)
}
