package shard

import "time"

// Stats describes one shard. At rest, Zombies is Marked less Revived and the
// three kinds of Reclaimed.
type Stats struct {
	Live    uint64 // timers waiting to fire
	Zombies uint64 // entries left behind by Stop, or by a move to earlier
	Entries uint64 // the length of the heap: Live plus Zombies

	// The rest are totals since New.

	Marked         uint64 // zombies made
	ReclaimedTail  uint64 // zombies taken from the end of the heap
	ReclaimedHead  uint64 // zombies taken from the top
	ReclaimedSweep uint64 // zombies taken from in between
	Revived        uint64 // zombies whose timers were started again in place
	Fired          uint64
	Sweeps         uint64        // sweeps begun
	SweepTime      time.Duration // spent sweeping in the background
}

// Stats returns the counters of each shard, with any spares in use last. It holds
// each shard's lock just long enough to copy them, however many timers there are.
func (s *Set) Stats() []Stats {
	shards := s.open()
	stats := make([]Stats, len(shards))
	for i, sh := range shards {
		sh.mu.Lock()
		c, sweepTime := sh.heap.Counts(), sh.sweepTime
		sh.mu.Unlock()
		stats[i] = Stats{
			Live: c.Live, Zombies: c.Zombies, Entries: c.Entries,
			Marked: c.Marked, Revived: c.Revived, Fired: c.Fired,
			ReclaimedTail: c.ReclaimedTail, ReclaimedHead: c.ReclaimedHead, ReclaimedSweep: c.ReclaimedSweep,
			Sweeps: c.Sweeps, SweepTime: sweepTime,
		}
	}
	return stats
}
