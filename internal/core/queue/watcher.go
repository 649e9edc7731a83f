package queue

import (
	"cmp"
	"container/list"
	"strings"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/shard"
)

const (
	defaultAckTimeoutMs = 30_000
	maxConsumer         = 128
)

// A Watcher takes firings from a queue, in turn with the queue's other watchers.
//
// One goroutine calls Turn, waits, calls Take and sends what it gets. While it
// is sending it is not in line, so a client that stops reading is passed over.
type Watcher struct {
	n        *Node
	q        *queue
	id       string
	consumer string
	limit    int
	timeout  int64
	turn     chan struct{}
	suspects chan struct{}

	draining   atomic.Bool // its consumer wants no more
	ended      atomic.Uint64
	endedWakes chan struct{}

	// Guarded by q.mu.
	waiting     bool          // it has asked for a turn
	inLine      *list.Element // set while it is waiting and has credit
	line        *list.List
	share       int  // ready entries promised to it
	silent      bool // it let a firing time out, and has answered none since
	committing  bool // its newest flights are waiting for the journal
	alone       bool // it holds a suspect
	detached    bool // its stream has ended
	held        int
	first, last uint32 // its flights
	expiry      *shard.Timer
	armed       bool
}

// Watch adds a watcher to a queue. The caller must call Part.
func (n *Node) Watch(req *pb.WatchRequest) (*Watcher, *refusal.Error) {
	err := cmp.Or(n.limits.checkQueue(req.Queue), checkDuration("ack_timeout_ms", req.AckTimeoutMs))
	if err == nil && req.Id != "" {
		err = n.limits.checkID(req.Id)
	}
	if err == nil && req.MaxInFlight > pb.MaxInFlight {
		err = refusal.Invalid("max_in_flight is %d; the limit is %d", req.MaxInFlight, pb.MaxInFlight)
	}
	if err == nil && len(req.Consumer) > maxConsumer {
		err = refusal.Invalid("consumer is %d bytes; the limit is %d", len(req.Consumer), maxConsumer)
	}
	if err != nil {
		return nil, err
	}
	tx := n.begin()
	defer tx.end()
	tx.lock(req.Queue)
	if err := tx.admit(); err != nil {
		return nil, err
	}
	q := tx.q
	w := &Watcher{
		n: n, q: q, id: strings.Clone(req.Id), consumer: strings.Clone(req.Consumer),
		limit:      int(max(req.MaxInFlight, 1)),
		timeout:    cmp.Or(req.AckTimeoutMs, defaultAckTimeoutMs) * millisecond,
		turn:       make(chan struct{}, 1),
		suspects:   make(chan struct{}, 1),
		endedWakes: make(chan struct{}, 1),
	}
	if q.watchers == nil {
		q.watchers = map[*Watcher]struct{}{}
	}
	q.watchers[w] = struct{}{}
	n.offerSuspects(q)
	if w.id != "" {
		if q.claims == nil {
			q.claims = map[string][]*Watcher{}
		}
		q.claims[w.id] = append(q.claims[w.id], w)
	}
	return w, nil
}

// Turn gets in line. The channel receives when there may be firings for w, and
// those are kept from other watchers until its next Take.
func (w *Watcher) Turn() <-chan struct{} {
	tx := w.n.begin()
	defer tx.end()
	tx.lockQueue(w.q)
	w.waiting = true
	if w.id == "" {
		w.maybeGetInLine()
	} else if tx.claimed(w) != nil {
		w.call()
	}
	return w.turn
}

// Pass lets other watchers have the firings that are being kept for w, which may
// still Take whatever they leave. Any goroutine may call it, at any time.
func (w *Watcher) Pass() {
	tx := w.n.begin()
	defer tx.end()
	if tx.lockQueue(w.q) {
		w.q.promised -= w.share
		w.share = 0
	}
}

// Ended returns how many of w's deliveries have ended, in any way, and a channel
// that receives when that number rises.
func (w *Watcher) Ended() (uint64, <-chan struct{}) { return w.ended.Load(), w.endedWakes }

// Draining reports whether w's consumer has asked for no more firings. Ended's channel receives when it does.
func (w *Watcher) Draining() bool { return w.draining.Load() }

// MeanSize is about how many bytes a timer of w's queue has here, or zero if there is none.
func (w *Watcher) MeanSize() (size int64) {
	tx := w.n.begin()
	defer tx.end()
	tx.lockQueue(w.q)
	for _, tb := range w.q.tables {
		if tb != nil {
			size += tb.reported.logged
		}
	}
	timers := 0
	for _, count := range w.q.counts[pending:] {
		timers += count
	}
	return size / int64(max(timers, 1))
}

// claimed returns the timer that w watches alone, if it is ready.
func (tx *txn) claimed(w *Watcher) *timer {
	tb := w.q.tables[PartitionOf(w.q.name, w.id, len(tx.n.partitions))]
	if tb == nil || !tb.p.firing.Load() {
		return nil
	}
	k := tb.keyOf(w.id)
	if k.find(); k.t == nil || k.t.Value.state() != ready {
		return nil
	}
	return k.t
}

func (q *queue) callClaims(id string) {
	for _, w := range q.claims[id] {
		w.call()
	}
}

// callAllClaims has each watcher of an id look for itself, as none was called during a pause.
func (q *queue) callAllClaims() {
	for id := range q.claims {
		q.callClaims(id)
	}
}

func (w *Watcher) call() {
	if w.waiting && w.q.pauses == 0 && w.credit() > 0 {
		w.waiting = false
		signal(w.turn)
	}
}

func (w *Watcher) maybeGetInLine() {
	if !w.waiting || w.inLine != nil || w.credit() == 0 || w.id != "" {
		return
	}
	w.line = &w.q.lines[0]
	if w.silent {
		w.line = &w.q.lines[1]
	}
	w.inLine = w.line.PushBack(w)
}

func (w *Watcher) leaveLine() {
	if w.inLine != nil {
		w.line.Remove(w.inLine)
		w.inLine = nil
	}
}

func (w *Watcher) endTurn() {
	w.leaveLine()
	w.q.promised -= w.share
	w.waiting, w.share = false, 0
	select {
	case <-w.turn:
	default:
	}
}

// credit is how many more firings w may be sent.
func (w *Watcher) credit() int {
	if w.draining.Load() || w.alone || w.detached {
		return 0
	}
	return w.limit - w.held
}

// release gives w the credit of a delivery that has ended.
func (w *Watcher) release() {
	w.held--
	w.alone = false
	w.maybeStopExpiry()
	w.maybeOfferSuspect()
	w.ended.Inc()
	signal(w.endedWakes)
	w.maybeGetInLine()
}

// unpromised is how many ready timers no watcher has been called for.
func (q *queue) unpromised() int {
	if q.pauses > 0 {
		return 0
	}
	return min(q.ready.len, q.counts[ready]) - q.promised
}

// dispatch splits the ready timers evenly among the watchers in line, but no finer than least.
func (q *queue) dispatch(least int) {
	if q.gathering() {
		return
	}
	for i := range q.lines {
		for line := &q.lines[i]; line.Len() > 0 && q.unpromised() > 0; {
			w := line.Front().Value.(*Watcher)
			w.share = min(max((q.unpromised()+line.Len()-1)/line.Len(), least), q.unpromised(), w.credit(), maxTake)
			q.promised += w.share
			w.leaveLine()
			w.call()
		}
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
