package queue

import (
	"slices"

	"github.com/timerd/timerd/internal/core/frozen"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/refusal"
)

// A call meets a frozen timer as a resident one: it is put in its table on loan, within one hold
// of the stripe's lock. If the call changes it, it has thawed. If not, it is taken out again.

// A frozenTimer is a timer that has been read from its run. It points into the bytes that were read.
type frozenTimer struct {
	frozen.Timer
	run         *frozenRun
	place, size int
	key         frozen.Key
}

func (t *frozenTimer) decode(r *frozenRun, it *frozen.Item) error {
	err := it.Decode(&t.Timer)
	t.run, t.place, t.size, t.key = r, it.Place, it.Size, r.blob.p.frozenKeyOf(t.ID)
	return err
}

// eachTarget is eachResident for frozen timers too. It passes over those that it cannot read, and
// returns why, by their places. If visit calls tx.awaitRoom, it is called again when there is some.
func (tx *txn) eachTarget(targets []target, visit func(i int, k *key)) (unread map[int]*refusal.Error) {
	var found frozenTimer
	tx.eachResident(targets, func(i int, k *key) {
		mayBeFrozen := k.t == nil && k.frozen.Len() > 0
		switch {
		case tx.follows(k):
			if tx.putOff(k); mayBeFrozen {
				tx.wantBlocksOf(k)
			}
		case !mayBeFrozen:
			visit(i, k)
		default:
			switch isFrozen, err := tx.findFrozen(k, &found); {
			case err != nil:
				if unread == nil {
					unread = map[int]*refusal.Error{}
				}
				unread[i] = err
			case isFrozen:
				tx.withLoan(k, &found, func() { visit(i, k) })
			case !tx.plan.puttingOff:
				visit(i, k)
			}
		}
	})
	tx.dropBlocks()
	return unread
}

// candidates yields the runs that may have k's timer. There is seldom more than one.
func (k *key) candidates(yield func(*frozenRun) bool) {
	for e := range k.frozen.Find(k.hash) {
		if e.Key() == k.p.frozenKeyOf(k.id) && !yield(k.runOf(e)) {
			return
		}
	}
}

func (tx *txn) wantBlocksOf(k *key) {
	if tx.blocks.hasRoom() {
		for r := range k.candidates {
			tx.blocks.want(blockWith(r, k.hash))
		}
	}
}

// findFrozen looks for k's timer in the blocks that tx has read. If it needs another, it puts k off.
func (tx *txn) findFrozen(k *key, t *frozenTimer) (found bool, refused *refusal.Error) {
	for r := range k.candidates {
		block, read := tx.blocks.read[blockWith(r, k.hash)]
		if !read {
			tx.putOff(k)
			tx.wantBlocksOf(k)
			return false, nil
		}
		err := block.err
		for it := range block.Items {
			if it.Hash == k.hash && r.has(it.Place) {
				if err = t.decode(r, &it); err != nil {
					break
				} else if t.ID == k.id {
					return true, nil
				}
			}
		}
		if err != nil {
			refused = tx.unreadable(r.blob, err)
		}
	}
	return false, refused
}

// withLoan calls visit with t as k's timer, or with none if t was history and its time is up.
func (tx *txn) withLoan(k *key, t *frozenTimer, visit func()) {
	d := tx.draftFor(k.p)
	before := len(d.changed)
	tx.makeResident(k, t)
	tx.loan = k.t
	visit()
	tx.loan = nil
	if k.t == nil || slices.Contains(d.changed[before:], k.t) || k.isClaimed(k.t) {
		tx.logThaw(k, t)
	} else {
		tx.evict(k)
	}
}

// makeResident puts t in its table, and logs nothing of that. The caller goes on to logThaw or evict.
func (tx *txn) makeResident(k *key, t *frozenTimer) {
	tx.touch(k.table)
	k.insert()
	k.setData(t.Payload)
	f, s := &k.t.Value, t.Status
	f.generation, f.stamp = s.Generation, uint16(k.p.tail())
	if !t.run.blob.inherited {
		f.setSends(min(sends(t.Sends), lostOnce))
	} else if k.p.mayHaveSent(s.Deadline, s.Flags) {
		s.Flags |= record.Sent
	}
	if tx.setStatus(k.table, k.t, s); !f.ended() {
		return
	}
	k.history.insert(k, 0)
	if tx.deadlineOf(k.table, k.t) <= tx.now {
		tx.forget(k)
	}
}

// logThaw makes t's place a zombie, and logs whatever k has in its stead.
func (tx *txn) logThaw(k *key, t *frozenTimer) {
	if k.t != nil {
		tx.change(k.table, k.t).put(k.id, k.statusOf(k.t), k.payloadOf(k.t))
		tx.counts.Thawed++
	}
	k.floor = max(k.floor, t.Status.Generation)
	tx.removeFrozen(k.table, t)
}
