package queue

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"go.uber.org/atomic"
	"golang.org/x/sync/semaphore"

	"github.com/timerd/timerd/internal/core/limit"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/shard"
)

// Config is what a Node runs on. Only Set is required.
type Config struct {
	Set        *shard.Set
	Wall       func() time.Time // time.Now if nil
	Partitions int              // of the whole store; one if zero
	Limits     Limits
	Logger     *slog.Logger

	// ClockError is how far ahead of this node's wall clock an earlier owner's may have been.
	ClockError time.Duration
	// LogSlack is how many bytes the logs may hold beyond twice their live data; 32 MiB if zero.
	LogSlack int64
	// FreezeAt is the memory at which timers begin to be frozen; two thirds of the limit if zero.
	FreezeAt int64
	// KeepEnded is how long queues remember ended timers, unless their settings say.
	KeepEnded time.Duration
	// Borrow calls Lend on the node that is a queue's home. If it is nil, that is this one.
	Borrow func(ctx context.Context, queue string, req limit.Request) (limit.Loan, error)
	// Failed is told when a partition's log fails and it stops serving. It must not block.
	Failed func(partition int, err error)
}

// A Node holds the timers of the partitions that it has loaded. Its methods are
// safe for concurrent use, but Load, Drop and Close take turns for one partition.
type Node struct {
	set         *shard.Set
	group       *shard.Group[fields]
	wall        func() time.Time
	limits      Limits
	log         *slog.Logger
	clockError  time.Duration
	logSlack    int64
	failed      func(int, error)
	keepEndedMs int64
	borrowFrom  func(context.Context, string, limit.Request) (limit.Loan, error)
	stopPulse   func()

	open            context.Context // ends at Close
	close           context.CancelFunc
	webhooksChanged chan struct{}

	stripeBits uint8

	freezer      *freezer
	thaws        *semaphore.Weighted
	reading      *semaphore.Weighted // bytes of blocks that calls have in hand
	recentBlocks recentBlocks

	// Every call reads these, and few write them.
	partitions []atomic.Pointer[partition]
	queues     *xsync.Map[string, *queue]
	numbered   *xsync.Map[uint32, *stripe]
	memory     atomic.Int64
	frozenSize atomic.Int64
	indexed    atomic.Int64
	setAside   atomic.Int64
	flood      flood
	forgotten  atomic.Uint64 // the highest floor of any table that has been closed

	clockMu sync.Mutex   // guards writes to these three, and to partitions
	offset  atomic.Int64 // wall time minus engine time
	pulse   atomic.Int64 // when the node was last seen running
	stalled atomic.Pointer[outage]

	skipping atomic.Int32 // calls of Skip in progress

	mu       sync.Mutex        // guards these, and writes to queues and numbered
	admitted int               // queues that count towards the limit
	vacant   []uint32          // stripes' numbers to use again
	onSpare  [shard.Spares]int // how many stripes use each

	numbers atomic.Uint64 // the last generation or delivery number
	revoked revocations
	tallies [tallies]tally
}

// New returns a Node with no partition loaded.
func New(cfg Config) *Node {
	n := &Node{
		set:             cfg.Set,
		wall:            cfg.Wall,
		limits:          cfg.Limits.WithDefaults(),
		log:             cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)),
		clockError:      cfg.ClockError,
		logSlack:        cmp.Or(cfg.LogSlack, 32<<20),
		failed:          cfg.Failed,
		keepEndedMs:     min(cfg.KeepEnded.Milliseconds(), horizonMs),
		borrowFrom:      cfg.Borrow,
		webhooksChanged: make(chan struct{}, 1),
		partitions:      make([]atomic.Pointer[partition], max(cfg.Partitions, 1)),
		queues:          xsync.NewMap[string, *queue](),
		numbered:        xsync.NewMap[uint32, *stripe](),
		stripeBits:      stripeBitsFor(len(cfg.Set.Stats())),
	}
	n.freezer, n.thaws, n.reading = newFreezer(n, cfg.FreezeAt), semaphore.NewWeighted(maxThaws), semaphore.NewWeighted(readingBytes)
	n.recentBlocks.byRun, n.recentBlocks.limit = xsync.NewMap[*frozenRun, recentBlock](), min(n.share(recentListShare), 256<<20)
	n.flood.unarmedFrom.Store(math.MaxInt64)
	if n.wall == nil {
		n.wall = time.Now
	}
	if n.failed == nil {
		n.failed = func(int, error) {}
	}
	if n.borrowFrom == nil {
		n.borrowFrom = n.borrowHere
	}
	n.open, n.close = context.WithCancel(context.Background())
	offset, _ := n.measureOffset()
	n.offset.Store(offset)
	n.pulse.Store(n.set.Now())
	n.stalled.Store(noOutage)
	n.group = shard.NewGroup(n.set, n.due)
	pulse := n.set.Every(tick, n.onTick)
	n.stopPulse = func() { pulse.Stop() }
	return n
}

func (n *Node) onTick() {
	n.checkClocks()
	n.recentBlocks.age()
	n.maybeEndFlood()
	if n.memory.Load()+n.setAside.Load() > n.freezer.at/2 {
		n.freezer.wake()
	}
}

// Close commits what it can and stops using the logs. The caller then closes them and the Set.
func (n *Node) Close() {
	n.stopPulse()
	n.close()
	for _, p := range n.loaded() {
		n.halt(p)
	}
}

// Partitions is the number of partitions in the store.
func (n *Node) Partitions() int { return len(n.partitions) }

// Serves reports whether a partition takes calls here.
func (n *Node) Serves(partition int) bool {
	p := n.partitions[partition].Load()
	return p != nil && p.serving.Load()
}

// served returns the given partitions, if all of them take calls here.
func (n *Node) served(numbers []int) ([]*partition, *refusal.Error) {
	served := make([]*partition, len(numbers))
	for i, number := range numbers {
		if served[i] = n.partitions[number].Load(); served[i] == nil || !served[i].serving.Load() {
			return nil, refusal.NotServing
		}
	}
	return served, nil
}

func (n *Node) loaded() []*partition {
	var loaded []*partition
	for i := range n.partitions {
		if p := n.partitions[i].Load(); p != nil {
			loaded = append(loaded, p)
		}
	}
	return loaded
}
