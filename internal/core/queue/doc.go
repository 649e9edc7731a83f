// Package queue keeps a node's named timers: their index, life cycle, ready
// order and replay.
//
//	Schedule -> PENDING --due--> READY --sent--> IN_FLIGHT --Ack--> gone, or PENDING if it repeats
//	               ^               ^                 |
//	               |               +-----------------+  Release, watcher left, ack timeout, Snooze(0)
//	               +---------------------------------+  Nack, Snooze
//	                                                 +--out of attempts--> DEAD
//
// A timer that is gone is ENDED for a while, if its queue keeps history.
//
// A call decides what a timer's new status is, and then makes one of the three
// changes in lifecycle.go: put, update or remove. Those are what the journal
// records, and replay makes the same three. PENDING and READY follow from the
// status and the clock, so neither is logged. IN_FLIGHT is logged only when a
// partition stops in good order.
//
// # Where a timer lives
//
// A queue has one stripe while it is small, and then splits, once, into several
// for each P. The hash of a timer's id picks its stripe. A stripe has a table
// for each partition.
//
// When memory is short, a timer may instead be frozen in the store: see frozen.go.
//
// # Locks
//
// A stripe's mutex guards its timers and their deliveries. A txn holds it for
// about a hundred timers at a time, and passes their changes to the journal
// before it lets go, so the log has each timer's changes in order. Waiting for
// the disk comes afterwards, through a Commit. A txn that holds one stripe
// takes others only if they are free, so there is no order among them.
//
// A queue's own mutex guards what its stripes share: the ready heaps and the
// watchers. It is taken inside a stripe's, briefly, and not at all for a timer
// that stays pending.
//
// The store is read, and the freezer waited for, only with none of these held.
//
// Node.mu, partition.mu and the journal's and engine's locks may be taken
// inside either, never around them.
//
// # Time
//
// All times are nanoseconds, on one of three clocks. Engine time is monotonic
// and means nothing after a restart. Wall time is engine time plus the node's
// offset. Log time is engine time plus a partition's origin: it runs on through
// restarts, and setting the wall clock does not move it.
package queue
