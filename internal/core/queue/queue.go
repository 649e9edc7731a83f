package queue

import (
	"container/list"
	"math/rand/v2"
	"strings"
	"sync"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/limit"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/shard"
)

// A queue is what this node has of one named queue. It exists while it has a
// timer, a watcher, a pause or settings, and for a moment when a call names it.
type queue struct {
	// Every call reads these, and few write them.
	name       string
	stripes    atomic.Pointer[[]*stripe] // replaced once, by split
	admitted   atomic.Bool               // it counts towards the limit on queues
	paused     atomic.Bool
	settings   atomic.Pointer[pb.QueueSettings] // nil if it has none
	resumed    atomic.Pointer[outage]           // the end of the last pause
	claimed    atomic.Bool                      // claims is not empty
	memory     atomic.Int64
	frozenSize atomic.Int64 // what its frozen timers take in the store, zombies aside
	indexed    atomic.Int64
	frozen     atomic.Pointer[frozenRuns] // nil until a timer is frozen

	ticksGivenUp   atomic.Uint64
	forgottenEarly atomic.Uint64
	heldBackUntil  atomic.Int64 // when a limit last kept, or will keep, ready timers from a watcher
	layout         sync.RWMutex // held by scans to read, and by splitting and compaction to move timers
	freezing       sync.RWMutex // read-locked to freeze timers, and locked by a search that must not miss them meanwhile
	// taking is read-locked by each Take, and locked to move ready timers, which would lose their places if one had them in hand.
	taking sync.RWMutex

	mu       sync.Mutex // guards the rest
	gone     bool
	occupied int                       // stripes that have a timer
	states   map[*partition]queueState // but for those with nothing set

	ready       readyHeaps
	suspects    readyHeaps
	suspectWait *shard.Timer // nil unless it is running
	readyTimers int          // the heaps also have stale entries

	frozenHeads  []*frozenRun // no ready timer may overtake these runs' first
	awaitingThaw bool         // one would have, so watchers are not called
	refillBelow  int          // the ready timers at which to wake the thawer

	watchers   map[*Watcher]struct{}
	claims     map[string][]*Watcher // watchers of a single id
	lines      [2]list.List          // watchers waiting for a turn: responsive ones, then the rest
	promised   int                   // ready entries set aside for watchers whose turn it is
	coalescing bool                  // their turns wait until there is enough for each

	held            int           // the sum of its watchers', those without a stream included
	throttle        *throttle     // nil unless it has limits
	borrower        uint64        // what the lender knows this node's part of the queue by
	lender          *limit.Lender // nil unless it has limits, and its home is here
	lenderInherited bool          // its limits came from the journal, so an earlier owner has been lending
}

func (q *queue) allStripes() []*stripe { return *q.stripes.Load() }

func (q *queue) unused() bool { return q.occupied == 0 && len(q.watchers) == 0 && len(q.states) == 0 }

func (n *Node) findQueue(name string) *queue {
	q, _ := n.queues.Load(name)
	return q
}

// queueNamed creates the queue if need be. The caller must then lock it or one
// of its stripes, so that it is retired again if it stays unused.
func (n *Node) queueNamed(name string) *queue {
	if q := n.findQueue(name); q != nil {
		return q
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	q := n.findQueue(name)
	if q == nil {
		q = &queue{name: strings.Clone(name), borrower: rand.Uint64()}
		q.stripes.Store(new(n.newStripes(q, 0)))
		q.resumed.Store(noOutage)
		n.queues.Store(q.name, q)
	}
	return q
}

func (n *Node) allQueues() (all []*queue) {
	for _, q := range n.queues.Range {
		all = append(all, q)
	}
	return all
}

// lockQueue returns the named queue with its own mutex held, for unlockQueue.
func (n *Node) lockQueue(name string) *queue {
	for {
		q := n.queueNamed(name)
		if q.mu.Lock(); !q.gone {
			return q
		}
		q.mu.Unlock()
	}
}

// unlockQueue calls the watchers that now have work, and lets go of q. The caller holds no stripe.
func (n *Node) unlockQueue(q *queue) {
	q.dispatch(1)
	unused := q.unused()
	q.mu.Unlock()
	if unused {
		n.maybeRetire(q)
	}
}

// admit is called before a queue gets a timer, a watcher or a pause.
func (n *Node) admit(q *queue) *refusal.Error { return n.admitWithin(q, n.limits.Queues) }

func (n *Node) admitWithin(q *queue, limit int) *refusal.Error {
	if q.admitted.Load() {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if !q.admitted.Load() {
		if n.admitted >= limit {
			return refusal.Errorf(pb.ReasonTooManyQueues, "queue %.64q would be queue number %d; the limit is %d (--max-queues)", q.name, limit+1, limit)
		}
		n.admitted++
		q.admitted.Store(true)
	}
	return nil
}

// withAllStripes calls f with every stripe of q locked, unless q has been retired. The caller holds no lock.
func (q *queue) withAllStripes(f func([]*stripe)) {
	for tried := (*[]*stripe)(nil); tried != q.stripes.Load(); {
		tried = q.stripes.Load()
		for _, s := range *tried {
			s.mu.Lock()
		}
		done := !(*tried)[0].gone
		if done {
			f(*tried)
		}
		for _, s := range *tried {
			s.mu.Unlock()
		}
		if done {
			return
		}
	}
}

// maybeRetire drops q if it has nothing in it. The caller holds no lock.
func (n *Node) maybeRetire(q *queue) {
	q.withAllStripes(func(stripes []*stripe) { n.maybeRetireLocked(q, stripes) })
}

func (n *Node) maybeRetireLocked(q *queue, stripes []*stripe) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.unused() {
		return
	}
	q.gone = true
	if q.suspectWait != nil {
		q.suspectWait.Stop()
	}
	for _, s := range stripes {
		n.closeStripe(s)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if q.admitted.Load() {
		n.admitted--
	}
	n.queues.Delete(q.name)
}
