package queue

import (
	"cmp"
	"container/list"
	"strings"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/settings"
	"github.com/timerd/timerd/internal/refusal"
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

	turn, suspects, endedWakes chan struct{}

	ended      atomic.Uint64
	unsentFrom atomic.Uint64 // the first delivery of a Take that has yet to return, or zero
	silent     atomic.Bool   // it let a firing time out, and has answered none since
	draining   atomic.Bool   // its consumer wants no more
	detached   atomic.Bool   // its stream has ended
	excused    atomic.Bool   // timerd ended it, so a firing that times out has not failed

	// Guarded by q.mu.
	waiting bool          // it has asked for a turn
	inLine  *list.Element // set while it is waiting and has credit
	line    *list.List
	share   int  // ready entries promised to it
	held    int  // its flights, and the entries that its Take has in hand
	alone   bool // it holds a suspect
}

// Watch adds a watcher to a queue. The caller must call Part.
func (n *Node) Watch(req *pb.WatchRequest) (*Watcher, *refusal.Error) {
	if err := n.limits.checkWatch(req); err != nil {
		return nil, err
	}
	q := n.lockQueue(req.Queue)
	defer n.unlockQueue(q)
	if err := n.admit(q); err != nil {
		return nil, err
	}
	w := &Watcher{
		n: n, q: q, id: strings.Clone(req.Id), consumer: strings.Clone(req.Consumer),
		limit:   int(max(req.MaxInFlight, 1)),
		timeout: cmp.Or(req.AckTimeoutMs, defaultAckTimeoutMs) * millisecond,
		turn:    make(chan struct{}, 1), suspects: make(chan struct{}, 1), endedWakes: make(chan struct{}, 1),
	}
	if q.watchers == nil {
		q.watchers = map[*Watcher]struct{}{}
	}
	q.watchers[w] = struct{}{}
	if w.id != "" {
		q.addClaim(w)
	}
	n.offerSuspects(q)
	return w, nil
}

func (l *Limits) checkWatch(req *pb.WatchRequest) *refusal.Error {
	err := cmp.Or(l.checkQueue(req.Queue), settings.CheckDuration("ack_timeout_ms", req.AckTimeoutMs))
	switch {
	case err != nil:
		return err
	case req.MaxInFlight > pb.MaxInFlight:
		return refusal.Invalid("max_in_flight is %d; the limit is %d", req.MaxInFlight, pb.MaxInFlight)
	case len(req.Consumer) > maxConsumer:
		return refusal.Invalid("consumer is %d bytes; the limit is %d", len(req.Consumer), maxConsumer)
	case req.Id != "":
		return l.checkID(req.Id)
	}
	return nil
}

// Turn gets in line. The channel receives when there may be firings for w, and
// those are kept from other watchers until its next Take.
func (w *Watcher) Turn() <-chan struct{} {
	lockSoon(&w.q.mu)
	w.waiting = true
	w.maybeGetInLine()
	w.n.unlockQueue(w.q)
	if w.id != "" {
		w.withClaimed(func(tx *txn, k *key) { tx.place(k.table, k.t) }) // which calls w
	}
	return w.turn
}

// Pass lets other watchers have the firings that are being kept for w, which may
// still Take whatever they leave. Any goroutine may call it, at any time.
func (w *Watcher) Pass() {
	w.q.mu.Lock()
	w.q.promised -= w.share
	w.share = 0
	w.n.unlockQueue(w.q)
}

// Ended returns how many of w's deliveries have ended, in any way, and a channel
// that receives when that number rises.
func (w *Watcher) Ended() (uint64, <-chan struct{}) { return w.ended.Load(), w.endedWakes }

// Draining reports whether w's consumer has asked for no more firings. Ended's channel receives when it does.
func (w *Watcher) Draining() bool { return w.draining.Load() }

// MeanSize is about how many bytes a timer of w's queue has here, or zero if there is none.
func (w *Watcher) MeanSize() int64 {
	tx := w.n.begin()
	defer tx.end()
	var size, timers int
	tx.eachStripe(w.q, func(s *stripe) {
		timers += s.timers() - s.frozen
		for _, tb := range s.tables {
			if tb != nil {
				size += tb.logged
			}
		}
	})
	return int64(size / max(timers, 1))
}

func (w *Watcher) drain() {
	if !w.draining.Swap(true) {
		signal(w.endedWakes)
		w.q.mu.Lock()
		defer w.q.mu.Unlock()
		w.leaveLine()
	}
}

// fallSilent sends w behind the watchers that answer.
func (w *Watcher) fallSilent() {
	w.silent.Store(true)
	w.q.mu.Lock()
	defer w.q.mu.Unlock()
	w.leaveLine()
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
