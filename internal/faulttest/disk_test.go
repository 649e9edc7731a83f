package faulttest

import (
	"math/rand/v2"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// A disk is a file system whose power can be cut between any two operations.
//
// The process that uses it is not told, and carries on. What it does from then
// on reaches no later process, and what it answers counts as never heard.
type disk struct {
	vfs.FS
	files *vfs.MemFS

	mu        sync.Mutex
	rng       *rand.Rand
	countdown int        // changes until the cut, if positive
	remains   *vfs.MemFS // nil until the cut
	phase     phase      // what the process is doing, or was at the cut
}

type phase string

const (
	recovering phase = "recovering"
	serving    phase = "serving"
	copying    phase = "copying"
	truncating phase = "truncating"
	stopping   phase = "stopping"
	freezing   phase = "freezing"  // from a blob's first byte until its timers' records are durable
	thawing    phase = "thawing"   // while a record that has a thaw is written
	rewriting  phase = "rewriting" // from a rewrite's first read until its blob has been deleted
)

func newDisk(files *vfs.MemFS, seed uint64) *disk {
	// A disk that claims to be this small has short segments, so cuts often meet a change of file.
	files.TestingSetDiskUsage(vfs.DiskUsage{TotalBytes: 4 << 20, AvailBytes: 1 << 40})
	d := &disk{files: files, rng: rand.New(rand.NewPCG(seed, 0)), phase: recovering}
	d.FS = errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		d.mu.Lock()
		defer d.mu.Unlock()
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			if d.countdown--; d.countdown == 0 {
				d.cutLocked()
			}
		}
		return nil
	}))
	return d
}

// cutAfter lets the disk make this many more changes. A negative number calls the cut off.
func (d *disk) cutAfter(changes int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.countdown = changes + 1
}

// cut returns the disk as the next process finds it.
func (d *disk) cut() *disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cutLocked()
	return newDisk(d.remains, d.rng.Uint64())
}

func (d *disk) cutLocked() {
	if d.remains == nil {
		unsynced := []int{0, 0, 30, 70, 100}[d.rng.IntN(5)]
		d.remains = d.files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: unsynced, RNG: d.rng})
	}
}

func (d *disk) powered() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.remains == nil
}

// enter reports whether the phase is a new one. Only serving follows recovery, and a rewrite is made of thaws and freezes.
func (d *disk) enter(p phase) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.remains != nil || d.phase == p || d.phase == stopping || d.phase == recovering && p != serving || d.phase == rewriting && p != stopping {
		return false
	}
	d.phase = p
	return true
}

// leave goes back to serving, unless another phase has begun since.
func (d *disk) leave(p phase) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.remains == nil && d.phase == p {
		d.phase = serving
	}
}
