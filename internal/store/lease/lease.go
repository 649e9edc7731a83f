// Package lease is what a cluster needs of its database: leases, and
// partitions that are owned under them. Package postgres provides it.
//
// A node registers, which gives it a Lease. Under the Lease it acquires
// partitions, each a Log. Two separate things keep a deposed owner harmless:
// the partition's epoch fences its writes, and the lease, which runs out before
// anyone may evict it, stops its reads.
package lease

import (
	"context"
	"errors"
	"time"

	"github.com/timerd/timerd/internal/store/journal"
)

// MaxPause is how long partitions wait, in memory, for a lease that has run out
// to be renewed. Their calls wait as long, so after that they are dropped.
const MaxPause = 3 * time.Second

var (
	// ErrLapsed means that a Lease ran out more than MaxPause ago. It can still be renewed, but its Logs have ended.
	ErrLapsed = errors.New("this node's lease ran out before the database renewed it")
	// ErrEvicted means that a Lease has ended for good.
	ErrEvicted = errors.New("this node's lease has ended")
	// ErrTaken is what Acquire returns when another node was quicker.
	ErrTaken = errors.New("the partition is not free")
)

// A Store is one node's access to the cluster's database.
type Store interface {
	// Partitions is the number of partitions, which never changes.
	Partitions() int
	// Secret is random, and the same for every node of the cluster.
	Secret() []byte
	// Register takes a new lease. Any earlier one from this Store must have ended.
	Register(ctx context.Context, address string, duration time.Duration, offer Offer) (Lease, error)
	// Survey reads the state of the cluster, in one snapshot.
	Survey(ctx context.Context) (Survey, error)
	// Evict ends another node's lease, unless it has been renewed since n was
	// read. The caller must have waited n.Lease since it first saw n.Renewals.
	Evict(ctx context.Context, n Node) (evicted bool, err error)
	// PublishSizes records the Bytes and Weight of each of the partitions that is still at its Epoch.
	PublishSizes(ctx context.Context, partitions []Partition) error
	// Close disconnects. It gives up no lease.
	Close()
}

// A Lease is a node's membership, and covers every partition that it acquires.
//
// No clock in the database takes part. The holder counts from when it sent a
// renewal. Others count from when they first saw that renewal, which is later,
// and may evict it only if none has followed. So clocks need to agree on the
// length of a second, and on nothing else.
type Lease interface {
	// ID is the lease's Node.ID.
	ID() int64
	// Held returns nil if the lease cannot have been evicted, and journal.Paused
	// for a while after it has run out. It does no I/O.
	Held() error
	// Renew extends the lease, even one that has lapsed, unless it returns
	// ErrEvicted. Renew and Leave must not be called concurrently.
	Renew(ctx context.Context, offer Offer) error
	// Leave ends the lease, and so frees all its partitions at once.
	Leave(ctx context.Context) error
	// Acquire takes a partition that is free or already this lease's, provided that it is still at p.Epoch.
	Acquire(ctx context.Context, p Partition) (Log, error)
	// Release frees a partition if it is this lease's at p.Epoch. Log.Close does
	// so too; this is for when that failed, or when Acquire's answer was lost.
	Release(ctx context.Context, p Partition) error
}

// A Log is one partition, for one epoch.
type Log interface {
	journal.Log
	// Epoch is the partition's epoch for as long as this Log owns it.
	Epoch() int64
}

// An Offer is what a node tells the others whenever it renews.
type Offer struct {
	Capacity int64 // bytes of memory for partitions, with those that it has
	Willing  bool  // to own partitions
}

// A Survey is the state of the cluster at one moment.
type Survey struct {
	Nodes       []Node      // oldest first
	Partitions  []Partition // by number
	Clock       time.Time   // the database's
	Synchronous bool        // whether commits wait for a standby
}

// A Node is the holder of a lease.
type Node struct {
	ID       int64
	Address  string
	Lease    time.Duration
	Renewals int64
	Capacity int64
	Willing  bool
}

// A Partition is a log and its owner.
type Partition struct {
	Number int
	Epoch  int64
	Owner  int64 // a Node.ID, or 0 if it is free
	Bytes  int64 // the memory that it takes, as last published
	Weight int64 // and that it would take if none of its timers were frozen
	Served bool  // its owner has loaded it, and published its size
}
