// Package frozen lays out timers in a store's blobs, and indexes them in a few bytes each.
// It does no I/O and knows nothing of the life cycle. docs/storage.md has the format.
//
// A blob is written once, and holds many runs. A run is timers of one queue and lane
// that are neighbours by deadline, so that it can be thawed whole when its time comes.
// Inside a run they lie in order of hash, in blocks of about 2 KiB, so that one read
// finds a timer by its id and a listing reads each block once.
package frozen

import "errors"

// ErrDamaged is for bytes that are not what was written.
var ErrDamaged = errors.New("its bytes are not those that were written")

// checkBits make a Key longer than a hash. With them, a new id is mistaken
// for one of 35 million frozen ones, which costs a read, once in 2,000 times.
const checkBits = 4

// A Key is the 32 bits of hash that place a timer, and then a few more.
type Key uint64

// KeyOf returns the Key whose Hash is the low half of hash.
func KeyOf(hash uint64) Key { return Key(uint32(hash))<<checkBits | Key(hash>>(64-checkBits)) }

// Hash is the timer's hash.
func (k Key) Hash() uint32 { return uint32(k >> checkBits) }
