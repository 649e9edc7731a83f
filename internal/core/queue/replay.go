package queue

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/timerd/timerd/internal/store/journal"
)

// A replayer rebuilds a partition from its log.
type replayer struct {
	n       *Node
	p       *partition
	started bool // a header has been read
	queue   string
	run     []operation // on that queue, not yet applied
	held    []heldFiring
	records int  // read so far
	copying bool // puts follow the cut of a reclamation that did not finish
}

// replay returns the number of the last record, and the firings that the last owner left in flight.
func (n *Node) replay(ctx context.Context, p *partition, log journal.Log) (last uint64, held []heldFiring, err error) {
	r := &replayer{n: n, p: p}
	reported := time.Now()
	err = log.Replay(ctx, func(seq uint64, record []byte) error {
		if last != 0 && seq != last+1 {
			return fmt.Errorf("the journal is damaged: record %d follows record %d", seq, last)
		}
		last = seq
		if err := r.record(seq, record); err != nil {
			return fmt.Errorf("cannot read journal record %d: %w", seq, err)
		}
		p.written.Add(int64(len(record)))
		if time.Since(reported) > time.Second {
			reported = time.Now()
			n.log.Info("recovering", "partition", p.number, "record", seq, "bytes_read", p.written.Load())
		}
		return ctx.Err()
	})
	return last, r.held, err
}

func (r *replayer) record(seq uint64, record []byte) error {
	r.records++
	r.queue = ""
	var op operation
	for in := (reader{rest: record}); len(in.rest) > 0; {
		if err := in.operation(&op); err != nil {
			return err
		}
		switch {
		case op.code == opHeader:
			if r.started && op.header.seed != r.p.seed {
				return errors.New("it belongs to another store")
			}
			r.p.header, r.started = op.header, true
			r.held = nil // a later owner took them up, and did not journal how they ended
		case !r.started:
			return errors.New("the records before it are missing")
		case op.code == opCut:
			if r.records > 1 && !r.copying {
				r.copying = true
				r.p.disk.resumeAt(seq, r.p.written.Load())
			}
		case op.code == opQueue:
			if op.name != r.queue {
				r.apply()
				r.queue = op.name
			}
		case r.queue == "":
			return errors.New("an operation has no queue")
		case op.code == opHeld:
			r.held = append(r.held, heldFiring{strings.Clone(r.queue), strings.Clone(op.name), op.held})
		default:
			if r.run = append(r.run, op); len(r.run) == stride {
				r.apply()
			}
		}
	}
	r.apply()
	return nil
}

func (r *replayer) apply() {
	if len(r.run) == 0 {
		return
	}
	tx := r.n.begin()
	defer tx.end()
	tx.lock(r.queue)
	if !tx.q.admitted { // whatever the limit is now
		tx.q.admitted = true
		r.n.admitted.Inc()
	}
	tb := tx.q.table(r.p)
	keys := tx.keys[:len(r.run)]
	defer clear(keys)
	for i := range r.run {
		keys[i] = tb.keyOf(r.run[i].name)
	}
	tx.warm(keys)
	for i := range r.run {
		op, k := &r.run[i], &keys[i]
		k.find()
		switch {
		case op.code == opPause:
			tx.setPaused(tb, op.paused)
		case op.code == opPut:
			tx.put(k, op.status, op.payload)
			if r.copying {
				k.t.Value.marks |= markCopied
			}
		case k.t == nil:
			// Its put was cut off. If it outlived the cut, a whole copy lies ahead.
		case op.code == opUpdate:
			tx.update(tb, k.t, op.status)
		default:
			tx.remove(k)
		}
	}
	r.run = r.run[:0]
}
