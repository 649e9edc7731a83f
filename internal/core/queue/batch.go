package queue

import (
	"slices"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
)

// The names of a batch's lists, as Error.list gives them.
const (
	ListSchedules   = "schedules"
	ListReschedules = "reschedules"
	ListStops       = "stops"
	ListAcks        = "acks"
	ListNacks       = "nacks"
	ListSnoozes     = "snoozes"
	ListExtends     = "extends"
	ListRestores    = "restores"
	ListReleases    = "releases"
)

// Apply makes a batch's changes in memory, and overwrites resp with the answers,
// which may be sent once the Commit is durable. Errors are left without a code.
// It keeps no part of req, though resp's stale and revoked receipts are req's own.
func (n *Node) Apply(req *pb.BatchRequest, resp *pb.BatchResponse) Commit {
	b := batch{n.begin(), resp}
	Blank(resp, req)
	applyList(b, ListSchedules, req.Schedules, resp.Schedules, (*pb.ScheduleRequest).Name, (*txn).schedule)
	applyList(b, ListReschedules, req.Reschedules, resp.Reschedules, (*pb.RescheduleRequest).Name, (*txn).reschedule)
	applyList(b, ListStops, req.Stops, resp.Stops, (*pb.StopRequest).Name, (*txn).stop)
	for i, item := range req.Acks {
		resp.Acks[i].Stale = b.receipts(ListAcks, i, item.Queue, item.Receipts, (*txn).ack)
	}
	applyList(b, ListNacks, req.Nacks, resp.Nacks, (*pb.NackRequest).Name, (*txn).nack)
	applyList(b, ListSnoozes, req.Snoozes, resp.Snoozes, (*pb.SnoozeRequest).Name, (*txn).snooze)
	for i, item := range req.Extends {
		resp.Extends[i].Stale = b.receipts(ListExtends, i, item.Queue, item.Receipts, func(tx *txn, k *key, r *pb.Receipt) bool {
			return tx.extend(k, r, item, resp.Extends[i])
		})
	}
	b.restoring = true
	applyList(b, ListRestores, req.Restores, resp.Restores, (*pb.Timer).Name, (*txn).restore)
	b.restoring = false
	for i, item := range req.Releases {
		resp.Releases[i].Stale = b.receipts(ListReleases, i, item.Queue, item.Receipts, func(tx *txn, k *key, r *pb.Receipt) bool {
			return tx.release(k, r, item.Draining)
		})
	}
	return b.end()
}

// Blank gives resp an empty answer for each item of req, reusing those it has.
func Blank(resp *pb.BatchResponse, req *pb.BatchRequest) {
	blank(&resp.Schedules, len(req.Schedules))
	blank(&resp.Reschedules, len(req.Reschedules))
	blank(&resp.Stops, len(req.Stops))
	blank(&resp.Acks, len(req.Acks))
	blank(&resp.Nacks, len(req.Nacks))
	blank(&resp.Snoozes, len(req.Snoozes))
	blank(&resp.Extends, len(req.Extends))
	blank(&resp.Restores, len(req.Restores))
	blank(&resp.Releases, len(req.Releases))
	resp.Errors = nil
}

func blank[T any](list *[]*T, n int) {
	*list = slices.Grow((*list)[:0], n)[:n]
	var fresh []T
	for i, answer := range *list {
		if answer != nil {
			*answer = *new(T)
			continue
		}
		if len(fresh) == 0 {
			fresh = make([]T, n-i)
		}
		(*list)[i], fresh = &fresh[0], fresh[1:]
	}
}

type batch struct {
	*txn
	resp *pb.BatchResponse
}

func (b batch) fail(list string, index int, err *refusal.Error) {
	b.resp.Errors = append(b.resp.Errors, err.Item(list, index))
}

// applyList takes a list in runs of items that share a queue, and so its lock.
func applyList[Req, Resp any](b batch, list string, items []*Req, answers []*Resp,
	name func(*Req) (queue, id string), apply func(*txn, *key, *Req, *Resp) *refusal.Error,
) {
	for start := 0; start < len(items); {
		queue, _ := name(items[start])
		if err := b.n.limits.checkQueue(queue); err != nil {
			b.fail(list, start, err)
			start++
			continue
		}
		b.lock(queue)
		keys := b.keys[:0]
		var refused [stride]*refusal.Error
		for i, item := range items[start:min(start+stride, len(items))] {
			itemQueue, id := name(item)
			if itemQueue != queue {
				break
			}
			keys = keys[:i+1]
			if refused[i] = b.n.limits.checkID(id); refused[i] == nil {
				keys[i], refused[i] = b.keyOf(id)
			}
		}
		b.warm(keys)
		for i := range keys {
			err := refused[i]
			if err == nil {
				keys[i].find()
				err = apply(b.txn, &keys[i], items[start+i], answers[start+i])
			}
			if err != nil {
				b.fail(list, start+i, err)
			}
		}
		clear(keys)
		start += len(keys)
	}
}

// keyOf prepares to find an id in the locked queue.
func (tx *txn) keyOf(id string) (key, *refusal.Error) {
	tb, err := tx.served(PartitionOf(tx.q.name, id, len(tx.n.partitions)))
	if err != nil {
		return key{}, err
	}
	return tb.keyOf(id), nil
}

// receipts applies one Ack or Extend, and returns its stale receipts.
func (b batch) receipts(list string, index int, queue string, receipts []*pb.Receipt, apply func(*txn, *key, *pb.Receipt) bool) []*pb.Receipt {
	if err := b.n.checkReceipts(queue, receipts); err != nil {
		b.fail(list, index, err)
		return nil
	}
	var stale []*pb.Receipt
	for run := range slices.Chunk(receipts, stride) {
		b.lock(queue)
		keys := b.keys[:len(run)]
		for i, r := range run {
			var err *refusal.Error
			if keys[i], err = b.keyOf(r.Id); err != nil {
				clear(keys)
				b.fail(list, index, refusal.OutcomeUnknown) // earlier runs stand
				return nil
			}
		}
		b.warm(keys)
		for i, r := range run {
			if keys[i].find(); !apply(b.txn, &keys[i], r) {
				stale = append(stale, r)
			}
		}
		clear(keys)
	}
	b.counts.StaleReceipts += uint64(len(stale))
	return stale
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
