package queue

import (
	"cmp"
	"slices"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/refusal"
)

// window is how many items of a list are sorted by stripe together.
const window = 2048

// Apply makes a batch's changes in memory, and overwrites resp with the answers,
// which may be sent once the Commit is durable. Errors are left without a code.
// It keeps no part of req, though resp's stale and revoked receipts are req's own.
func (n *Node) Apply(req *pb.BatchRequest, resp *pb.BatchResponse) Commit {
	tx := n.begin()
	tx.caller = req.Caller
	batch.Blank(resp, req)
	applyList(tx, resp, batch.Schedules, req.Schedules, resp.Schedules, (*txn).schedule)
	applyList(tx, resp, batch.Reschedules, req.Reschedules, resp.Reschedules, (*txn).reschedule)
	applyList(tx, resp, batch.Stops, req.Stops, resp.Stops, (*txn).stop)
	applyReceipts(tx, resp, batch.Acks, req.Acks, resp.Acks, (*txn).ack)
	applyList(tx, resp, batch.Nacks, req.Nacks, resp.Nacks, (*txn).nack)
	applyList(tx, resp, batch.Snoozes, req.Snoozes, resp.Snoozes, (*txn).snooze)
	applyReceipts(tx, resp, batch.Extends, req.Extends, resp.Extends, (*txn).extend)
	tx.restoring = true
	applyList(tx, resp, batch.Restores, req.Restores, resp.Restores, (*txn).restore)
	tx.restoring = false
	applyReceipts(tx, resp, batch.Releases, req.Releases, resp.Releases, (*txn).release)
	return tx.end()
}

// call is eachTarget for a client's call. It returns why it had to pass over some targets, by their places.
func (tx *txn) call(targets []target, visit func(i int, k *key)) (skipped map[int]*refusal.Error) {
	tx.generations = generationBlock{size: len(targets)}
	skipped = tx.eachTarget(targets, func(i int, k *key) {
		tx.generations.item = i
		tx.draftFor(k.p).reported = true
		if visit(i, k); !tx.plan.puttingOff {
			targets[i].p = nil
		}
	})
	tx.generations = generationBlock{}
	for i := range targets {
		if targets[i].p != nil && skipped[i] == nil {
			if skipped == nil {
				skipped = map[int]*refusal.Error{}
			}
			skipped[i] = refusal.NotServing
		}
	}
	clear(targets)
	return skipped
}

// withTimer is call for one timer.
func (tx *txn) withTimer(queue, id string, visit func(*key)) *refusal.Error {
	if tx.targets = append(tx.targets[:0], tx.n.targetOf(queue, id)); tx.targets[0].p == nil {
		return refusal.NotServing
	}
	return tx.call(tx.targets, func(_ int, k *key) { visit(k) })[0]
}

// aTimer is an item that is about one timer.
type aTimer interface{ Name() (queue, id string) }

func applyList[Item aTimer, Answer any](tx *txn, resp *pb.BatchResponse, list batch.List, items []Item, answers []*Answer,
	apply func(*txn, *key, Item, *Answer) *refusal.Error,
) {
	earlier := len(resp.Errors)
	for start := 0; start < len(items); start += window {
		fail := func(i int, err *refusal.Error) { resp.Errors = append(resp.Errors, err.Item(list.Name(), start+i)) }
		tx.targets = slices.Grow(tx.targets[:0], min(window, len(items)))
		checked := "" // items mostly come in runs of one queue
		for i, item := range items[start:min(start+window, len(items))] {
			var t target
			var err *refusal.Error
			queue, id := item.Name()
			if queue != checked || queue == "" {
				err = tx.n.limits.checkQueue(queue)
			}
			if err = cmp.Or(err, tx.n.limits.checkID(id)); err != nil {
				fail(i, err)
			} else if checked, t = queue, tx.n.targetOf(queue, id); t.p == nil {
				fail(i, refusal.NotServing)
			}
			tx.targets = append(tx.targets, t)
		}
		skipped := tx.call(tx.targets, func(i int, k *key) {
			if err := apply(tx, k, items[start+i], answers[start+i]); err == errAwaitRoom {
				tx.awaitRoom(k)
			} else if err != nil {
				fail(i, err)
			}
		})
		for i, err := range skipped {
			fail(i, err)
		}
	}
	slices.SortFunc(resp.Errors[earlier:], func(a, b *pb.Error) int { return cmp.Compare(a.Index, b.Index) })
}

// manyReceipts is an item that is about many timers.
type manyReceipts interface {
	GetQueue() string
	GetReceipts() []*pb.Receipt
}

// A verdict is what came of a receipt.
type verdict uint8

const (
	good verdict = iota
	stale
	revoked // stale, and its work should be abandoned
)

func applyReceipts[Item manyReceipts, Answer any, AnswerPtr interface {
	*Answer
	AddStale(r *pb.Receipt, revoked bool)
}](tx *txn, resp *pb.BatchResponse, list batch.List, items []Item, answers []*Answer, apply func(*txn, *key, *pb.Receipt, Item) verdict) {
	for index, item := range items {
		err := tx.n.checkReceipts(item.GetQueue(), item.GetReceipts())
		for rest := item.GetReceipts(); err == nil && len(rest) > 0; {
			receipts := rest[:min(window, len(rest))]
			rest, tx.targets = rest[len(receipts):], tx.targets[:0]
			for _, r := range receipts {
				tx.targets = append(tx.targets, tx.n.targetOf(item.GetQueue(), r.Id))
			}
			var verdicts [window]verdict
			applied := 0
			skipped := tx.call(tx.targets, func(i int, k *key) { verdicts[i], applied = apply(tx, k, receipts[i], item), applied+1 })
			if applied < len(receipts) { // its partition has just stopped or could not be read, and the others stand
				err = refusal.OutcomeUnknown
			}
			for _, why := range skipped {
				if why.Reason == pb.ReasonDamaged { // trying again would not help
					err = why
				}
			}
			for i, r := range receipts {
				if verdicts[i] != good {
					AnswerPtr(answers[index]).AddStale(r, verdicts[i] == revoked)
					tx.counts.StaleReceipts++
				}
			}
		}
		if err != nil {
			*answers[index] = *new(Answer)
			resp.Errors = append(resp.Errors, err.Item(list.Name(), index))
		}
	}
}

// checkReceipts comes first so that a refused item changes nothing.
func (n *Node) checkReceipts(queue string, receipts []*pb.Receipt) *refusal.Error {
	if err := n.limits.checkQueue(queue); err != nil {
		return err
	}
	for _, r := range receipts {
		if err := n.limits.checkID(r.GetId()); err != nil {
			return err
		}
		if !n.Serves(PartitionOf(queue, r.Id, len(n.partitions))) {
			return refusal.NotServing
		}
	}
	return nil
}
