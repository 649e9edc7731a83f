package queue

import "go.uber.org/atomic"

// A task runs a function on a goroutine of its own, which exists only while there is work.
type task struct {
	do    func()
	wakes atomic.Int64
}

// wake has the function start once more after this call. It takes no lock.
func (t *task) wake() {
	if t.wakes.Inc() > 1 {
		return
	}
	go func() {
		for wakes := t.wakes.Load(); wakes > 0; wakes = t.wakes.Sub(wakes) {
			t.do()
		}
	}()
}
