package queue

import (
	"cmp"
	"log/slog"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/histogram"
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
	// Failed is told when a partition's log fails and it stops serving. It must not block.
	Failed func(partition int, err error)
}

// A Node holds the timers of the partitions that it has loaded. Its methods are
// safe for concurrent use, but Load, Drop and Close take turns for one partition.
type Node struct {
	set        *shard.Set
	group      *shard.Group[fields]
	wall       func() time.Time
	limits     Limits
	log        *slog.Logger
	clockError time.Duration
	logSlack   int64
	failed     func(int, error)
	stopPulse  func()

	partitions []atomic.Pointer[partition]
	numbers    atomic.Uint64 // the last generation or delivery number
	memory     atomic.Int64
	setAside   atomic.Int64
	admitted   atomic.Int64

	clockMu sync.Mutex   // guards writes to these three, and to partitions
	offset  atomic.Int64 // wall time minus engine time
	pulse   atomic.Int64 // when the node was last seen running
	stalled atomic.Pointer[outage]

	mu       sync.RWMutex
	queues   map[string]*queue
	numbered []*queue
	vacant   []uint32          // numbers to use again
	onSpare  [shard.Spares]int // how many queues use each

	revoked revocations

	statsMu  sync.Mutex
	counts   Counts
	lateness histogram.Histogram
}

// New returns a Node with no partition loaded.
func New(cfg Config) *Node {
	n := &Node{
		set:        cfg.Set,
		wall:       cfg.Wall,
		limits:     cfg.Limits.WithDefaults(),
		log:        cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)),
		clockError: cfg.ClockError,
		logSlack:   cmp.Or(cfg.LogSlack, 32<<20),
		failed:     cfg.Failed,
		partitions: make([]atomic.Pointer[partition], max(cfg.Partitions, 1)),
		queues:     map[string]*queue{},
	}
	if n.wall == nil {
		n.wall = time.Now
	}
	if n.failed == nil {
		n.failed = func(int, error) {}
	}
	offset, _ := n.measureOffset()
	n.offset.Store(offset)
	n.pulse.Store(n.set.Now())
	n.stalled.Store(&outage{})
	n.group = shard.NewGroup(n.set, n.due)
	pulse := n.set.Every(tick, n.checkClocks)
	n.stopPulse = func() { pulse.Stop() }
	return n
}

// Close commits what it can and stops using the logs. The caller then closes them and the Set.
func (n *Node) Close() {
	n.stopPulse()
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

func (n *Node) loaded() []*partition {
	var loaded []*partition
	for i := range n.partitions {
		if p := n.partitions[i].Load(); p != nil {
			loaded = append(loaded, p)
		}
	}
	return loaded
}
