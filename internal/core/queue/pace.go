package queue

import (
	"context"
	"runtime"
)

const (
	// scanCommitBytes keeps a long job's commits small, so that calls do not queue behind them.
	scanCommitBytes = 256 << 10
	maxPaceBytes    = 8 << 20
)

// A pace keeps a long job in step with its partition's journal. Between two waits it may write
// as much as calls did between the last two. So a reclamation ends before a flood has
// written much more than it copies, and on a quiet journal its commits are small.
type pace struct {
	p            *partition
	own, allowed int64
	writtenAt    int64 // the journal's size at the last wait
}

func newPace(p *partition) *pace {
	return &pace{p: p, allowed: scanCommitBytes, writtenAt: p.written.Load()}
}

// count ends a stride of the job, and takes note of what it logged.
func (c *pace) count(tx *txn) {
	tx.unlock()
	c.own, tx.logged = c.own+tx.logged, 0
}

// keep comes between strides.
func (c *pace) keep(ctx context.Context) error {
	if p := c.p; c.own > c.allowed && p.firing.Load() {
		if err := p.writer.Wait(ctx, p.tail()); err != nil {
			return err
		}
		written := p.written.Load()
		c.allowed = min(max(written-c.writtenAt-c.own, scanCommitBytes), maxPaceBytes)
		c.own, c.writtenAt = 0, written
	}
	runtime.Gosched()
	return ctx.Err()
}
