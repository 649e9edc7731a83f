package queue

import "sync"

const maxCleared = 256

// cleared remembers the versions at which queues' settings were last cleared in a partition.
// Such a queue has no state left, and a late copy of older settings would pass for new.
type cleared struct {
	mu       sync.Mutex
	versions map[string]uint64
}

func (c *cleared) note(queue string, version uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.versions == nil || len(c.versions) == maxCleared { // a copy is late by seconds, so the old ones can go
		c.versions = map[string]uint64{}
	}
	c.versions[queue] = version
}

func (c *cleared) versionOf(queue string) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.versions[queue]
}
