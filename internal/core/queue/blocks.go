package queue

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/puzpuzpuz/xsync/v4"
	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/internal/store/journal"
)

// No lock is held across a read of the store. A txn notes the blocks that it wants, lets go, reads
// them together, and looks again. Blocks never change, so what it has read cannot go stale.

const (
	// fetchBytes is about the most that one txn reads at a time, and readingBytes the most for all calls together.
	fetchBytes   = 1 << 20
	readingBytes = 16 << 20

	// A listing that is left for this long has its blocks dropped.
	recentBlocksLast = 20 * int64(tick)
)

type blockName struct {
	run *frozenRun
	i   int
}

type readBlock struct {
	frozen.Block
	err error
}

// blocks are those that a txn has read, and those that it will read next.
type blocks struct {
	read        map[blockName]readBlock
	wanted      []blockName
	wantedBytes int
	reserved    int64 // of the node's readingBytes

	buffer []byte
	ranges []journal.BlobRange
}

func blockWith(r *frozenRun, hash uint32) blockName { return blockName{r, r.BlockOf(hash)} }

func (b *blocks) want(name blockName) {
	_, size := name.run.BlockRange(name.i)
	b.wanted, b.wantedBytes = append(b.wanted, name), b.wantedBytes+size
}

func (b *blocks) hasRoom() bool { return b.wantedBytes < fetchBytes }

// dropBlocks forgets those that have been read.
func (tx *txn) dropBlocks() {
	if b := &tx.blocks; len(b.read) > 0 {
		clear(b.read)
		tx.n.reading.Release(b.reserved)
		b.reserved = 0
	}
}

// fetchBlocks replaces the blocks that tx has with those that it wants. It must hold no lock.
// A listing passes the node's recent blocks, and anything else nil.
func (tx *txn) fetchBlocks(recent *recentBlocks) {
	b := &tx.blocks
	if tx.dropBlocks(); len(b.wanted) == 0 {
		return
	}
	if b.read == nil {
		b.read = map[blockName]readBlock{}
	}
	b.reserved = int64(min(b.wantedBytes, readingBytes))
	_ = tx.n.reading.Acquire(context.Background(), b.reserved) // fails only with its context
	b.buffer = slices.Grow(b.buffer[:0], b.wantedBytes)
	missing := slices.DeleteFunc(b.wanted, func(name blockName) bool {
		_, twice := b.read[name]
		if twice {
			return true
		}
		block, found := recent.get(name)
		b.read[name] = readBlock{Block: block}
		return found
	})
	slices.SortFunc(missing, func(a, b blockName) int { return cmp.Compare(a.run.blob.p.number, b.run.blob.p.number) })
	for len(missing) > 0 {
		n := 1
		for n < len(missing) && missing[n].run.blob.p == missing[0].run.blob.p {
			n++
		}
		b.fetch(missing[:n], recent)
		missing = missing[n:]
	}
	clear(b.wanted)
	b.wanted, b.wantedBytes = b.wanted[:0], 0
	tx.readClocks()
}

// fetch reads blocks of one partition.
func (b *blocks) fetch(names []blockName, recent *recentBlocks) {
	start := len(b.buffer)
	b.ranges = b.ranges[:0]
	for _, name := range names {
		offset, size := name.run.BlockRange(name.i)
		b.buffer = b.buffer[:len(b.buffer)+size]
		b.ranges = append(b.ranges, journal.BlobRange{Blob: name.run.name.Blob, Offset: int64(offset), Into: b.buffer[len(b.buffer)-size:]})
	}
	err := names[0].run.blob.p.readBlobs(b.ranges)
	if errors.Is(err, journal.ErrBlobMissing) && len(names) > 1 { // the others are not to share its fate
		b.buffer = b.buffer[:start]
		b.fetch(names[:len(names)/2], recent)
		b.fetch(names[len(names)/2:], recent)
		return
	}
	for i, name := range names {
		read := readBlock{err: err}
		if err == nil {
			read.Block, read.err = name.run.OpenBlock(name.run.name.Blob, name.i, b.ranges[i].Into)
		}
		if b.read[name] = read; read.err == nil {
			recent.put(name, read.Block)
		}
	}
}

// recentBlocks has the last block that a listing read of each run. A listing goes through every run
// at once, in order of hash, so with these it reads each block once, and not once for each timer.
type recentBlocks struct {
	byRun *xsync.Map[*frozenRun, recentBlock]
	limit int64
	bytes atomic.Int64
	idle  atomic.Int64 // how long nobody has looked
}

type recentBlock struct {
	frozen.Block
	i int
}

func (c *recentBlocks) get(name blockName) (frozen.Block, bool) {
	if c == nil {
		return frozen.Block{}, false
	}
	b, found := c.byRun.Load(name.run)
	return b.Block, found && b.i == name.i
}

func (c *recentBlocks) put(name blockName, b frozen.Block) {
	if c == nil {
		return
	}
	c.idle.Store(0)
	c.byRun.Compute(name.run, func(old recentBlock, _ bool) (recentBlock, xsync.ComputeOp) {
		grown := int64(b.Size() - old.Size())
		if c.bytes.Add(grown) > c.limit {
			c.bytes.Sub(grown)
			return old, xsync.CancelOp
		}
		return recentBlock{b.Clone(), name.i}, xsync.UpdateOp
	})
}

// age is called each tick.
func (c *recentBlocks) age() {
	if c.bytes.Load() != 0 && c.idle.Add(int64(tick)) > recentBlocksLast {
		c.byRun.Clear()
		c.bytes.Store(0)
	}
}
