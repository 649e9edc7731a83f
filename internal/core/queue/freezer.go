package queue

import (
	"cmp"
	"runtime"
	"sync"

	"go.uber.org/atomic"
)

// The freezer keeps timers within these hundredths of the memory limit. A queue's growth
// stops at four fifths, so it starts early enough that calls seldom have to wait for it.
const (
	freezeShare     = 66 // resident timers and the frozen index together, at which it starts
	passShare       = 12 // what it then freezes; and resident timers may always take this much
	indexShare      = 72 // the most that the frozen index may take
	compactShare    = 82 // past this, cells that freezing has emptied are given back
	thawShare       = 90 // past this, thawing waits for it too
	headsShare      = 6  // for all queues' headBytes
	blobShare       = 3
	recentListShare = 3

	maxBlobBytes = 32 << 20
	minRunBytes  = 16 << 10
)

func (n *Node) share(hundredths int64) int64 { return n.limits.Memory / 100 * hundredths }

// A freezer makes room in a node's memory, in passes.
type freezer struct {
	n *Node
	task
	at int64 // the memory at which it starts
	// headBytes is how much of a backlog each queue keeps resident, ahead of its consumers.
	headBytes atomic.Int64

	mu      sync.Mutex
	request *roomRequest // nil unless someone is waiting

	runBytes int
	failing  atomic.Bool // that has been logged

	// Only its task uses this.
	workers []*freezeWorker // kept with their buffers, during a flood
}

// A roomRequest is shared by all who wait at one time.
type roomRequest struct {
	done   chan struct{}
	gained bool
}

func newFreezer(n *Node, at int64) *freezer {
	f := &freezer{n: n, at: cmp.Or(at, n.share(freezeShare))}
	f.do, f.runBytes = f.pass, int(min(max(f.at/8, 256), minRunBytes))
	f.shareHeads(nil)
	return f
}

// noteGrowth starts a pass for every so much that memory grows, once it is short.
func (f *freezer) noteGrowth(memory, grown int64) {
	if step := max(f.at/64, 1); memory > f.at && memory/step != (memory-grown)/step {
		f.wake()
	}
}

// await returns true once the freezer has made some room, or false if it can make none.
func (f *freezer) await() bool {
	f.mu.Lock()
	if f.request == nil {
		f.request = &roomRequest{done: make(chan struct{})}
		f.wake()
	}
	request := f.request
	f.mu.Unlock()
	<-request.done
	return request.gained
}

// awaitRoomToThaw reports whether there is room, having waited while the freezer could make more.
func (n *Node) awaitRoomToThaw() bool {
	for n.memory.Load() > n.share(thawShare) {
		if !n.freezer.await() {
			return false
		}
	}
	return true
}

func (f *freezer) asked() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.request != nil
}

func (f *freezer) answer(gained bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.request != nil {
		f.request.gained = gained
		close(f.request.done)
		f.request = nil
	}
}

// ceiling is the most that resident timers may take before some are frozen.
func (f *freezer) ceiling() int64 {
	n := f.n
	return min(max(n.share(freezeShare)-n.indexed.Load()-n.setAside.Load(), n.share(passShare)), f.at)
}

func (f *freezer) pass() {
	n, asked := f.n, f.asked()
	tables, resident := n.residents()
	gained, ceiling, tolerated := false, f.ceiling(), n.share(compactShare)
	flooded := n.set.Now() < n.flood.until.Load()
	switch {
	case resident > ceiling && flooded:
		// Timers that lie side by side in memory are much cheaper to freeze, and their cells to use again.
		c := f.choose(tables, resident-ceiling/8)
		n.flood.prolong(n.set.Now(), c.far.due)
		gained = f.freeze(tables, c, runtime.GOMAXPROCS(0))
	case resident > ceiling:
		gained = f.freeze(tables, f.choose(tables, resident-ceiling+min(n.share(passShare), ceiling/2)), 1)
	case !flooded:
		f.workers, tolerated = nil, n.share(freezeShare) // the page cache has a better use for it now
	}
	if gained {
		n.flood.until.Store(n.set.Now() + floodSpan)
	}
	if asked && !gained || n.memory.Load() > tolerated {
		gained = f.compact(asked) || gained
	}
	if asked && !gained && resident <= ceiling { // a large timer, say, or a small limit
		gained = f.freeze(tables, f.choose(tables, resident/2), 1)
	}
	if asked && !gained {
		f.answer(false)
	}
}

// compact gives back the cells that freezing has emptied, and reports whether that gained anything.
// Until then only their own tables can use them.
func (f *freezer) compact(waitForScans bool) (gained bool) {
	for _, p := range f.n.loaded() {
		if p.writer != nil {
			gained = f.n.compact(p.ctx, p, (*table).loose, waitForScans) || gained
		}
	}
	if gained {
		f.answer(true)
	}
	return gained
}
