package queue

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/shard"
)

const (
	// maxThaws is how many runs are read at once. Each queue has one at most, so none waits long behind another.
	maxThaws = 8
	// thawRetry is the wait after a run could not be read, or memory could not be found for it.
	thawRetry = time.Second
)

var runScans = sync.Pool{New: func() any { return new(runScan) }}

// thaw makes a queue's runs resident for as long as any is needed, and sets its alarm for the next.
func (f *frozenRuns) thaw() {
	for n := f.n; n.open.Err() == nil; {
		r, urgent := f.next()
		// A partition that is being loaded has yet to start its graces, and wakes the thawer when it has.
		if r == nil || !r.blob.p.serving.Load() {
			return
		}
		if !n.awaitRoomToThaw() && !urgent {
			f.alarm.Reset(thawRetry)
			return
		}
		err := n.thawRun(r)
		if err != nil {
			f.setAside(r)
		}
		if err != nil && err != refusal.NotServing && err.Reason != pb.ReasonDamaged && !f.warned { // damage is logged where it is found
			n.log.Warn("frozen timers are due, and could not be thawed; they are tried again each second", "queue", f.q.name, "error", err)
		}
		f.warned = err != nil
	}
}

// setAside takes a run that cannot be read out of line for a while, so that the rest of its queue fires.
func (f *frozenRuns) setAside(r *frozenRun) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r.failing = true
	f.left += len(f.byNumber) // sweeps it out, so that it is not in line twice
	f.n.set.AfterFunc(thawRetry, func() { go f.lineUp(r) })
}

// next returns the run to thaw now, if any, and whether the queue can send nothing until it is thawed.
func (f *frozenRuns) next() (_ *frozenRun, urgent bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.publishHeads()
	now, offset := f.n.set.Now(), f.n.offset.Load()
	if r, urgent := f.nextInBacklog(); r != nil {
		return r, urgent
	}
	wake := shard.Never
	for h, r := range f.starting.heads {
		for ; r != nil && r.engineTime(r.First, offset) <= now; r = popForNext(h) {
			if r.inLine() && (r.ended() || r.engineTime(r.Last, offset) > now) {
				return r, false
			}
		}
		if r != nil {
			wake = min(wake, r.engineTime(r.First, offset))
		}
	}
	r, at := f.nextEarly(now, offset)
	if r != nil {
		return r, false
	}
	if wake = min(wake, at); wake == shard.Never {
		f.alarm.Stop()
	} else {
		f.alarm.Reset(time.Duration(wake - now))
	}
	return nil, false
}

// nextInBacklog returns the most urgent run that is due, unless enough timers that go before it are ready.
func (f *frozenRuns) nextInBacklog() (_ *frozenRun, urgent bool) {
	q := f.q
	q.mu.Lock()
	defer q.mu.Unlock()
	r, _ := f.n.firstFrozen(q)
	if q.refillBelow = 0; r == nil || r.filling {
		return nil, false
	}
	enough := f.n.headTimers(r)
	if urgent = f.n.heldUp(q); urgent || q.readyTimers < enough {
		return r, urgent
	}
	q.refillBelow = max(enough*7/8, 1)
	return nil, false
}

// nextEarly returns a run that is soon due, if there is room for it, or else when to look again.
func (f *frozenRuns) nextEarly(now, offset int64) (_ *frozenRun, at int64) {
	for len(f.early) > 0 && f.early[0].due <= now {
		f.earlyTimers, f.early = f.earlyTimers-f.early[0].timers, f.early[1:]
	}
	var soonest *frozenRun
	due := shard.Never
	for i := range f.byPriority {
		for _, r := range f.byPriority[i].heads {
			if first := r.engineTime(r.First, offset); first > now && first < due {
				soonest, due = r, first
			}
		}
	}
	switch {
	case soonest == nil:
		return nil, shard.Never
	case due-thawLead > now:
		return nil, due - thawLead
	case f.earlyTimers < f.n.headTimers(soonest):
		timers := int(soonest.live.Load())
		f.earlyTimers, f.early = f.earlyTimers+timers, append(f.early, earlyRun{due, timers})
		return soonest, 0
	case len(f.early) > 0:
		return nil, f.early[0].due
	}
	return nil, due
}

// headTimers is how many timers like r's a queue may thaw ahead of its consumers, and as many again ahead of the clock.
func (n *Node) headTimers(r *frozenRun) int {
	return int(n.freezer.headBytes.Load() / int64(r.storedBytes()/r.Timers+timerCost))
}

// thawRun makes all of a run's timers resident.
func (n *Node) thawRun(r *frozenRun) *refusal.Error {
	p := r.blob.p
	// On a full disk it stops where new timers do, which leaves room to answer those that have thawed.
	release, err := p.reserveDisk(p.ctx, func() batchNeeds { return batchNeeds{bytes: int64(r.storedBytes()), arms: true} })
	if err != nil {
		return err
	}
	defer release()
	return n.emptyRun(r, func(tx *txn, k *key, t *frozenTimer) {
		tx.makeResident(k, t)
		tx.logThaw(k, t)
	})
}

// emptyRun calls remove for each of a run's timers, and starts the commit.
func (n *Node) emptyRun(r *frozenRun, remove func(*txn, *key, *frozenTimer)) *refusal.Error {
	_ = n.thaws.Acquire(context.Background(), 1) // fails only with its context
	defer n.thaws.Release(1)
	scan := runScans.Get().(*runScan)
	defer runScans.Put(scan)
	err := scan.read(r, func(t *frozenTimer) bool { return r.has(t.place) })
	defer r.blob.p.writer.Flush()
	tx := n.begin()
	defer tx.end()
	tx.eachResident(scan.targets, func(i int, k *key) {
		if t := &scan.timers[i]; r.has(t.place) {
			remove(tx, k, t)
		}
	})
	if err == nil || r.live.Load() == 0 { // its blob may have been deleted meanwhile
		return nil
	}
	return tx.unreadable(r.blob, err)
}

// forgetFrozenHistory drops the oldest run of q's history, and reports whether there was one.
func (n *Node) forgetFrozenHistory(q *queue) bool {
	runs := q.matchingRuns(func(r *frozenRun) bool {
		return r.ended() && r.blob.p.serving.Load() && !r.failing && !r.filling
	})
	if len(runs) == 0 {
		return false
	}
	oldest := slices.MinFunc(runs, func(a, b *frozenRun) int { return cmp.Compare(a.engineTime(a.Last, 0), b.engineTime(b.Last, 0)) })
	return n.emptyRun(oldest, func(tx *txn, k *key, t *frozenTimer) {
		tx.logThaw(k, t)
		q.forgottenEarly.Inc()
	}) == nil && oldest.blob.p.serving.Load()
}
