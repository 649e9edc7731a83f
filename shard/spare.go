package shard

import (
	"sync"

	"go.uber.org/atomic"
)

// Spares is how many shards a Set has for [Group.StartApart], beside those of
// the Ps. Using one opens it and those below it, so use the low numbers first.
const Spares = 512

// spares are opened in order when first needed, so that they cost most programs nothing.
type spares struct {
	mu     sync.Mutex // guards closed, and writes to opened and the Set's shards
	opened atomic.Int32
	closed bool
}

// open returns the shards that exist.
func (s *Set) open() []*shard { return s.shards[:s.perP+int(s.spares.opened.Load())] }

func (s *Set) spare(i int) *shard {
	if i >= int(s.spares.opened.Load()) {
		s.openSpares(i + 1)
	}
	return s.shards[s.perP:][i]
}

func (s *Set) openSpares(count int) {
	s.spares.mu.Lock()
	defer s.spares.mu.Unlock()
	for index := len(s.open()); index < s.perP+count; index++ {
		sh := newShard(s, uint16(index))
		if s.spares.closed {
			sh.close()
		}
		s.shards[index] = sh
		s.spares.opened.Inc()
	}
}
