package queue

import (
	"sync"
	"time"
)

// maxSpin is longer than a stride usually takes.
const maxSpin = 50 * time.Microsecond

// lockSoon is Lock for a mutex that another P probably holds for a moment. Parking
// and being woken would take longer than a whole batch (BenchmarkScheduleParallel).
func lockSoon(mu interface {
	sync.Locker
	TryLock() bool
}) {
	if mu.TryLock() {
		return
	}
	for start := time.Now(); time.Since(start) < maxSpin; {
		if mu.TryLock() {
			return
		}
	}
	mu.Lock()
}
