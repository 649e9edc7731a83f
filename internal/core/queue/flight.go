package queue

import "time"

// A flight is a firing that has been sent and not yet answered.
//
// A watcher's flights all have the same timeout, so a list in the order sent is
// also in order of expiry, and one engine timer serves them all.
type flight struct {
	t          *timer
	w          *Watcher
	delivery   uint64
	expires    int64
	prev, next uint32
}

// flights is a queue's flights. Place 0 stands for none.
type flights struct {
	all    []flight
	vacant uint32 // the first of a chain through next
	used   int
}

// keptFlights is how many places an idle queue with a watcher holds on to.
const keptFlights = 1 << 14

func (fs *flights) at(t *timer) *flight { return &fs.all[t.Value.flight] }

// launch starts a delivery of t to w.
func (tx *txn) launch(w *Watcher, t *timer, delivery uint64) {
	fs := &tx.q.flights
	i := fs.vacant
	if i != 0 {
		fs.vacant = fs.all[i].next
	} else {
		i = uint32(max(len(fs.all), 1))
		fs.all = append(fs.all, make([]flight, int(i)+1-len(fs.all))...)
	}
	fs.used++
	fs.all[i] = flight{t: t, w: w, delivery: delivery, expires: tx.now + w.timeout}
	fs.link(i)
	w.held++
	t.Value.flight = i
	tx.enter(t, inFlight)
}

// land ends t's delivery, if it has one, and gives the watcher its credit back.
// The caller goes on to place or remove the timer.
func (tx *txn) land(t *timer) {
	if t.Value.state() != inFlight {
		return
	}
	fs, i := &tx.q.flights, t.Value.flight
	w := fs.all[i].w
	fs.unlink(i)
	fs.all[i] = flight{next: fs.vacant}
	fs.vacant = i
	if fs.used--; fs.used == 0 && len(fs.all) > keptFlights {
		*fs = flights{}
	}
	tx.enter(t, pending)
	w.release()
}

// handBack ends t's delivery with no attempt spent.
func (tx *txn) handBack(tb *table, t *timer) {
	tx.land(t)
	tx.place(tb, t)
}

// answered notes that t's watcher, if it has one, is responsive, and that t did not crash it.
func (tx *txn) answered(t *timer) {
	t.Value.setSends(min(t.Value.sends(), sentAgain))
	if t.Value.state() == inFlight {
		tx.q.flights.at(t).w.silent = false
	}
}

// renew restarts a flight's ack timeout.
func (tx *txn) renew(i uint32) {
	fs := &tx.q.flights
	fs.unlink(i)
	fs.all[i].expires = tx.now + fs.all[i].w.timeout
	fs.link(i)
}

func (fs *flights) link(i uint32) {
	f := &fs.all[i]
	f.prev, f.next = f.w.last, 0
	if f.prev != 0 {
		fs.all[f.prev].next = i
	} else {
		f.w.first = i
	}
	f.w.last = i
}

func (fs *flights) unlink(i uint32) {
	f := &fs.all[i]
	if f.prev != 0 {
		fs.all[f.prev].next = f.next
	} else {
		f.w.first = f.next
	}
	if f.next != 0 {
		fs.all[f.next].prev = f.prev
	} else {
		f.w.last = f.prev
	}
}

// maybeArmExpiry makes sure that the engine will call expire by the first flight's timeout.
func (tx *txn) maybeArmExpiry(w *Watcher) {
	if w.armed || w.first == 0 {
		return
	}
	w.armed = true
	wait := time.Duration(tx.q.flights.all[w.first].expires - tx.now)
	if w.expiry == nil {
		w.expiry = tx.n.set.AfterFunc(wait, w.expire)
	} else {
		w.expiry.Reset(wait)
	}
}

// maybeStopExpiry lets go of a watcher that has neither a stream nor a flight.
func (w *Watcher) maybeStopExpiry() {
	if w.detached && w.first == 0 && w.expiry != nil {
		w.expiry.Stop()
	}
}

// expire ends a stride of the flights that have timed out, and arms itself for the rest.
func (w *Watcher) expire() {
	tx := w.n.begin()
	defer tx.end()
	if !tx.lockQueue(w.q) {
		return
	}
	if w.armed = false; w.committing {
		return // Take arms it again
	}
	for n := 0; n < stride && w.first != 0; n++ {
		f := &w.q.flights.all[w.first]
		if f.expires > tx.now {
			break
		}
		if w.detached { // it may never have reached the consumer
			tx.handBack(w.q.tableOf(f.t), f.t)
			continue
		}
		w.leaveLine()
		w.silent = true
		tx.fail(w.q.tableOf(f.t), f.t, failure{cause: causeAckTimeout})
	}
	tx.maybeArmExpiry(w)
}
