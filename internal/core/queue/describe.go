package queue

import (
	"bytes"
	"cmp"
	"strings"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/refusal"
)

// Describe returns one timer.
func (n *Node) Describe(req *pb.GetRequest) (*pb.GetResponse, Commit, *refusal.Error) {
	if err := cmp.Or(n.limits.checkQueue(req.Queue), n.limits.checkID(req.Id)); err != nil {
		return nil, nil, err
	}
	tx := n.begin()
	var found *pb.GetResponse
	err := tx.withTimer(req.Queue, req.Id, func(k *key) {
		if k.t != nil {
			found = &pb.GetResponse{Timer: tx.describe(k, true), NextTicksMs: tx.nextTicks(k)}
		}
	})
	if err == nil && found == nil {
		err = refusal.Errorf(pb.ReasonNotFound, "there is no timer %.64q in queue %.64q", req.Id, req.Queue)
	}
	return found, tx.end(), err
}

// describe copies all that restore needs to make the timer again.
func (tx *txn) describe(k *key, withPayload bool) *pb.Timer {
	f, d := &k.t.Value, k.detailsOf(k.t)
	t := &pb.Timer{
		Queue: k.s.q.name, Id: strings.Clone(k.id), Generation: f.generation, State: f.state(),
		DeadlineMs: tx.listedDeadline(k), WallClock: f.has(record.Wall), Stopped: f.has(record.Stopped),
		Headers:        addHeaders(nil, []byte(d.Headers)),
		FailedAttempts: uint32(d.Failed), LastError: lastError(&d.Failures), LastFailedMs: d.LastFailedMs, TicksGivenUp: uint32(d.TicksGivenUp),
		Ticks: uint64(d.Ticks), LastSuccessMs: d.LastSuccessMs, AnchorMs: d.Anchor, ExtraRun: d.ExtraRun != 0,
		Ending: pb.Ending(d.Ending), EndedMs: d.EndedMs, EndedBy: strings.Clone(d.EndedBy),
	}
	if d.Repeats() || d.Tick != 0 {
		if tick := tx.tickMs(k.table, k.t, &d); tick != t.DeadlineMs {
			t.TickMs = tick
		}
	}
	if f.ended() {
		t.Sent = f.has(record.Sent)
		return t
	}
	if t.Options = describeOptions(&d.Options, f.priority()); withPayload {
		t.Payload = bytes.Clone(k.payloadOf(k.t))
	}
	return t
}

// listedDeadline is, for a timer that awaits a retry or is in its grace, the end of that wait.
func (tx *txn) listedDeadline(k *key) int64 {
	if k.t.Value.state() == pending {
		return tx.wallMs(tx.dueAt(k.table, k.t))
	}
	return tx.wallMs(tx.deadlineOf(k.table, k.t))
}
