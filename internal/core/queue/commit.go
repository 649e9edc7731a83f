package queue

import (
	"context"

	"github.com/timerd/timerd/internal/refusal"
)

// A Commit is the journal records that a reply has to wait for.
type Commit []position

type position struct {
	p   *partition
	seq uint64
}

func (c *Commit) need(p *partition, seq uint64) {
	if p.writer == nil {
		return
	}
	for i := range *c {
		if at := &(*c)[i]; at.p == p {
			at.seq = max(at.seq, seq)
			return
		}
	}
	*c = append(*c, position{p, seq})
}

// Start begins the commit without waiting for it.
func (c Commit) Start() {
	for _, at := range c {
		if at.seq > at.p.writer.Durable() {
			at.p.writer.Flush()
		}
	}
}

// Done reports whether Wait would not block.
func (c Commit) Done() bool {
	for _, at := range c {
		if at.seq > at.p.writer.Durable() {
			return false
		}
	}
	return true
}

// Wait returns nil once the records are durable and this node is known to have
// owned their partitions throughout. Otherwise it returns refusal.OutcomeUnknown.
func (c Commit) Wait(ctx context.Context) *refusal.Error {
	c.Start()
	for _, at := range c {
		if at.p.writer.Wait(ctx, at.seq) != nil && !at.p.handedOver.Load() {
			return refusal.OutcomeUnknown
		}
	}
	return nil
}

// Sync is Wait for a call's reply. It may make the commit itself, and then waits out a stalled disk whatever ctx does.
func (c Commit) Sync(ctx context.Context) *refusal.Error {
	if len(c) == 1 {
		_ = c[0].p.writer.Sync(ctx, c[0].seq) // Wait meets the same error
	}
	return c.Wait(ctx)
}
