// Package lockmeter has mutexes that record when they are held. The benchmark
// compiles timerd with these in place of package sync's, which is the only way
// to see that: Go's mutex profile shows waiting, and two cores seldom wait.
package lockmeter

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"
	"unsafe"

	"go.uber.org/atomic"
)

// Mutex stands in for a sync.Mutex. Site is an array of bytes whose length numbers
// the declaration, which keeps the mutex, and the struct around it, the same size.
type Mutex[Site any] struct{ sync.Mutex }

// Lock is sync.Mutex's.
func (m *Mutex[Site]) Lock() { m.Mutex.Lock(); record[Site](unsafe.Pointer(m), true) }

// Unlock is sync.Mutex's.
func (m *Mutex[Site]) Unlock() { record[Site](unsafe.Pointer(m), false); m.Mutex.Unlock() }

// TryLock is sync.Mutex's.
func (m *Mutex[Site]) TryLock() bool {
	return m.Mutex.TryLock() && record[Site](unsafe.Pointer(m), true)
}

// RWMutex stands in for a sync.RWMutex. Readers do not exclude each other, so they are not recorded.
type RWMutex[Site any] struct{ sync.RWMutex }

// Lock is sync.RWMutex's.
func (m *RWMutex[Site]) Lock() { m.RWMutex.Lock(); record[Site](unsafe.Pointer(m), true) }

// Unlock is sync.RWMutex's.
func (m *RWMutex[Site]) Unlock() { record[Site](unsafe.Pointer(m), false); m.RWMutex.Unlock() }

// TryLock is sync.RWMutex's.
func (m *RWMutex[Site]) TryLock() bool {
	return m.RWMutex.TryLock() && record[Site](unsafe.Pointer(m), true)
}

// A lock is one mutex, and where it is declared.
type lock struct {
	address uintptr
	site    int
}

type event struct {
	lock
	at     time.Duration
	locked bool
}

// A Recording is the events since Start.
type Recording struct {
	start  time.Time
	events []event
	used   atomic.Int64
	done   atomic.Int64 // Trails used while an event is being written.
}

var current atomic.Pointer[Recording]

// record is called with the mutex held, so each mutex's events are in order.
func record[Site any](address unsafe.Pointer, locked bool) bool {
	if r := current.Load(); r != nil {
		var site Site
		if i := r.used.Inc() - 1; i < int64(len(r.events)) {
			r.events[i] = event{lock{uintptr(address), int(unsafe.Sizeof(site))}, time.Since(r.start), locked}
		}
		r.done.Inc()
	}
	return true
}

// NewRecording makes room for so many locks and unlocks.
func NewRecording(events int) *Recording { return &Recording{events: make([]event, events)} }

// Start forgets what was recorded, and records from now.
func (r *Recording) Start() {
	r.used.Store(0)
	r.done.Store(0)
	r.start = time.Now()
	current.Store(r)
}

// Shares are parts of a recording's time during which shared locks were held.
//
// A lock is shared if it has most of the time of all the locks of its declaration.
// A queue's one mutex is; one of a queue's many, each for a part of its timers, is not.
type Shares struct {
	Any    float64
	BySite map[int]float64
}

// Stop ends the recording.
func (r *Recording) Stop() (Shares, error) {
	current.Store(nil)
	total := time.Since(r.start)
	used := r.used.Load()
	for r.done.Load() < used {
		time.Sleep(time.Millisecond)
	}
	if used == 0 || used > int64(len(r.events)) {
		return Shares{}, errors.New("the locks taken were none, or too many to record")
	}
	return sharesOf(r.events[:used], total), nil
}

type hold struct {
	lock
	from, to time.Duration
}

func sharesOf(events []event, total time.Duration) Shares {
	var holds []hold
	since, byLock, bySite := map[lock]time.Duration{}, map[lock]time.Duration{}, map[int]time.Duration{}
	for _, e := range events {
		if e.locked {
			since[e.lock] = e.at
			continue
		}
		h := hold{e.lock, since[e.lock], e.at}
		holds = append(holds, h)
		byLock[h.lock] += h.to - h.from
		bySite[h.site] += h.to - h.from
	}
	holds = slices.DeleteFunc(holds, func(h hold) bool { return 2*byLock[h.lock] <= bySite[h.site] })
	slices.SortFunc(holds, func(a, b hold) int { return cmp.Compare(a.from, b.from) })

	shares := Shares{BySite: map[int]float64{}}
	var counted time.Duration // Locks held one inside another count once.
	for _, h := range holds {
		shares.BySite[h.site] += float64(h.to-h.from) / float64(total)
		shares.Any += float64(max(h.to-max(h.from, counted), 0)) / float64(total)
		counted = max(counted, h.to)
	}
	return shares
}
