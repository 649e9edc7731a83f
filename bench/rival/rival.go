// Package rival holds the structures that timerd's heap was chosen over, and
// timerd's own behind the same interface.
package rival

// A Structure keeps timers numbered from zero, each started at most once.
// Time is in ticks, and starts at zero.
type Structure interface {
	// Start arms a timer for a tick later than the last one advanced to.
	Start(id int, when int64)
	// Stop reports whether the timer was armed.
	Stop(id int) bool
	// Advance fires the timers due by now, earliest first. Ties have no order.
	Advance(now int64, fire func(id int))
	// Work returns what has been counted so far.
	Work() Tally
}

// A Tally counts the work of a structure.
type Tally struct {
	Comparisons int // Of one timer's deadline with another's.
	Writes      int // To array slots, position fields and links.
	Searched    int // Slots read to find a timer.
}

// Work implements Structure for the types that embed a Tally.
func (t *Tally) Work() Tally { return *t }

// A Kind is a named way to make a Structure for this many timers.
type Kind struct {
	Name string
	New  func(timers int) Structure
}

// The kinds of structure.
var (
	Tombstone = Kind{"tombstone heap", newTombstoneHeap}
	Tree      = Kind{"intrusive tree", newTree}
	Indexed   = Kind{"indexed heap", newIndexedHeap}
	Unindexed = Kind{"unindexed heap", newUnindexedHeap}
	Wheel     = Kind{"timing wheel", newWheel}
	// Ours is the product's code, which counts nothing.
	Ours = Kind{"timerd", newOurs}
	// OursCounted is a plain model of Ours that does.
	OursCounted = Kind{"timerd, modelled", newSweptHeap}
)
