package queue

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/store/journal"
)

// replayChunkBytes is enough work to be worth handing to other goroutines.
const replayChunkBytes = 256 << 10

// A replayer rebuilds a partition from its log. It decodes records on one goroutine,
// and deals their changes out by hash to a worker on each P, so that each timer's stay in order.
type replayer struct {
	n       *Node
	p       *partition
	records int         // read so far
	started bool        // a header has been read
	copying bool        // puts follow the cut of a reclamation that did not finish
	last    uint64      // the number of the last record
	held    heldFirings // what the last owner left in flight
	runs    loggedRuns

	chunk   *replayChunk // being filled
	free    chan *replayChunk
	workers []chan *replayChunk
}

// A replayChunk is a copy of some records, and each worker's share of their changes.
type replayChunk struct {
	data   []byte
	shares []replayShare
	busy   atomic.Int32 // workers that have yet to finish with it
}

type replayShare struct {
	targets []target
	changes []replayChange
}

type replayChange struct {
	code    record.Code
	copied  bool
	status  record.Status
	payload []byte
}

// replay rebuilds the resident timers, and returns what else the log says.
func (n *Node) replay(ctx context.Context, p *partition, log journal.Log) (*replayer, error) {
	r := &replayer{n: n, p: p, runs: loggedRuns{byName: map[record.RunName]*loggedRun{}}}
	defer r.startWorkers()()
	reported := time.Now()
	return r, log.Replay(ctx, func(seq uint64, b []byte) error {
		if r.last != 0 && seq != r.last+1 {
			return fmt.Errorf("the journal is damaged: record %d follows record %d", seq, r.last)
		}
		r.last = seq
		if err := r.read(seq, r.keep(b)); err != nil {
			return fmt.Errorf("cannot read journal record %d: %w", seq, err)
		}
		p.written.Add(int64(len(b)))
		if time.Since(reported) > time.Second {
			reported = time.Now()
			n.log.Info("recovering", "partition", p.number, "record", seq, "bytes_read", p.written.Load())
		}
		return ctx.Err()
	})
}

// startWorkers returns a function that waits for them to apply all that has been read.
func (r *replayer) startWorkers() (finish func()) {
	const chunks = 4
	workers := min(runtime.GOMAXPROCS(0), 1<<r.n.stripeBits)
	r.free = make(chan *replayChunk, chunks)
	for range chunks {
		r.free <- &replayChunk{shares: make([]replayShare, workers)}
	}
	r.chunk = <-r.free
	var working sync.WaitGroup
	for i := range workers {
		work := make(chan *replayChunk, chunks)
		r.workers = append(r.workers, work)
		working.Go(func() {
			for c := range work {
				if r.apply(&c.shares[i]); c.busy.Dec() == 0 {
					r.free <- c
				}
			}
		})
	}
	return func() {
		r.dealOut()
		for _, work := range r.workers {
			close(work)
		}
		working.Wait()
	}
}

// keep returns a copy of a record that lasts until its changes have been applied.
func (r *replayer) keep(b []byte) []byte {
	if len(r.chunk.data)+len(b) > replayChunkBytes && len(r.chunk.data) > 0 {
		r.dealOut()
		r.chunk = <-r.free
		r.chunk.data = r.chunk.data[:0]
	}
	c := r.chunk
	c.data = append(c.data, b...)
	return c.data[len(c.data)-len(b):]
}

func (r *replayer) dealOut() {
	r.chunk.busy.Store(int32(len(r.workers)))
	for _, work := range r.workers {
		work <- r.chunk
	}
}

func (r *replayer) read(seq uint64, b []byte) (err error) {
	r.records++
	var queue string
	for op := new(record.Operation); len(b) > 0; {
		if b, err = op.Decode(b); err != nil {
			return err
		}
		switch {
		case op.Code == record.OpHeader:
			if err := r.readHeader(op.Header); err != nil {
				return err
			}
		case !r.started:
			return errors.New("the records before it are missing")
		case op.Code == record.OpCut:
			if r.records > 1 && !r.copying {
				r.copying = true
				r.p.disk.resumeAt(seq, r.p.written.Load())
			}
		case op.Code == record.OpQueue:
			queue = op.Name
		case queue == "":
			return errors.New("an operation has no queue")
		case op.Code == record.OpPause || op.Code == record.OpSettings:
			r.n.replayState(queue, r.p, op)
		case op.Code == record.OpHeld:
			r.held.targets = append(r.held.targets, target{strings.Clone(queue), strings.Clone(op.Name), r.p, r.p.hashOf(op.Name)})
			r.held.held = append(r.held.held, op.Held)
		case op.Code == record.OpThaw || op.Code == record.OpRun:
			r.runs.apply(queue, op)
		case op.Code == record.OpFreeze:
			r.runs.apply(queue, op)
			op.Code = record.OpRemove
			fallthrough
		default:
			hash := r.p.hashOf(op.Name)
			share := &r.chunk.shares[stripeOf(hash, len(r.workers))]
			share.targets = append(share.targets, target{queue, op.Name, r.p, hash})
			share.changes = append(share.changes, replayChange{op.Code, r.copying, op.Status, op.Payload})
		}
	}
	return nil
}

func (r *replayer) readHeader(h record.Header) error {
	if !r.started {
		r.p.Seed, r.started = h.Seed, true
	} else if h.Seed != r.p.Seed {
		return errors.New("it belongs to another store")
	}
	r.p.Skew, r.p.Reserved, r.p.Reached = h.Skew, h.Reserved, h.Reached
	r.held = heldFirings{} // a later owner took them up, and did not journal how they ended
	return nil
}

func (r *replayer) apply(share *replayShare) {
	tx := r.n.begin()
	defer tx.end()
	tx.eachResident(share.targets, func(i int, k *key) {
		switch change := &share.changes[i]; {
		case change.code == record.OpPut:
			_ = r.n.admitWithin(k.s.q, math.MaxInt)
			if tx.put(k, change.status, change.payload); change.copied {
				k.t.Value.marks |= markCopied
			}
		case k.t == nil:
			// Its put was cut off. If it outlived the cut, a whole copy lies ahead.
		case change.code == record.OpRemove:
			tx.remove(k)
		case !k.t.Value.ended():
			tx.update(k.table, k.t, change.status)
		}
	})
	share.targets, share.changes = share.targets[:0], share.changes[:0]
}
