// Package queue keeps a node's named timers: their index, life cycle, ready
// order, journal records and replay.
//
//	Schedule -> PENDING --due--> READY --sent--> IN_FLIGHT --Ack--> gone, or PENDING if it repeats
//	               ^               ^                 |
//	               |               +-----------------+  watcher left, ack timeout, Snooze(0)
//	               +---------------------------------+  Nack, Snooze
//	                                                 +--out of attempts--> DEAD
//
// A call decides what a timer's new status is, and then makes one of the three
// changes in lifecycle.go: put, update or remove. Those are what the journal
// records, and replay makes the same three. PENDING and READY follow from the
// status and the clock, and IN_FLIGHT dies with the process, so none is logged.
//
// # Locks
//
// Each queue has one mutex, which guards its timers, ready heaps and watchers.
// A txn holds it for about a hundred timers at a time, and passes their changes
// to the journal before it lets go, so the log has each timer's changes in
// order. Waiting for the disk comes afterwards, through a Commit.
//
// Node.mu, partition.mu and the journal's and engine's locks may be taken
// inside a queue's mutex, never around it.
//
// # Time
//
// All times are nanoseconds, on one of three clocks. Engine time is monotonic
// and means nothing after a restart. Wall time is engine time plus the node's
// offset. Log time is engine time plus a partition's origin: it runs on through
// restarts, and setting the wall clock does not move it.
package queue
