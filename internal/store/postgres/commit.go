package postgres

import (
	"context"
	"runtime"
	"slices"
)

// A commit takes no more records past this.
const maxCommitBytes = 4 << 20

type appendRequest struct {
	log    *Log
	seq    uint64
	record []byte
	stored bool
	done   chan error
}

func (s *Store) append(ctx context.Context, log *Log, seq uint64, record []byte) error {
	if record == nil {
		record = []byte{} // not NULL
	}
	r := &appendRequest{log: log, seq: seq, record: record, done: make(chan error, 1)}
	select {
	case s.appends <- r:
		return <-r.done
	case <-ctx.Done():
		return ctx.Err()
	case <-s.ctx.Done():
		return errClosed
	}
}

// commitAppends commits together all the appends that are waiting, whatever
// their partitions. One commit at a time merges best (BenchmarkAppend).
func (s *Store) commitAppends() {
	for {
		select {
		case first := <-s.appends:
			s.commit(s.gather(first))
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *Store) gather(first *appendRequest) []*appendRequest {
	// One call wakes the writers of many partitions. Let those that can run catch up.
	runtime.Gosched()
	batch := []*appendRequest{first}
	for size := len(first.record); size < maxCommitBytes; {
		select {
		case r := <-s.appends:
			batch = append(batch, r)
			size += len(r.record)
		default:
			return batch
		}
	}
	return batch
}

func (s *Store) commit(batch []*appendRequest) {
	// Those that queued behind a dead link need not wait for a timeout of their own.
	batch = slices.DeleteFunc(batch, func(r *appendRequest) bool {
		err := r.log.ended()
		if err != nil {
			r.done <- err
		}
		return err != nil
	})
	n := len(batch)
	if n == 0 {
		return
	}
	partitions, records := make([]int32, n), make([][]byte, n)
	epochs, owners, seqs := make([]int64, n), make([]int64, n), make([]int64, n)
	for i, r := range batch {
		partitions[i], records[i] = int32(r.log.partition), r.record
		epochs[i], owners[i], seqs[i] = r.log.epoch, r.log.lease.id, int64(r.seq)
	}
	var partition int
	var epoch int64
	_, err := s.run(s.ctx, statement{
		sql:  `SELECT * FROM timerd_append($1, $2, $3, $4, $5)`,
		args: []any{partitions, epochs, owners, seqs, records},
		into: []any{&partition, &epoch},
		each: func() error {
			for _, r := range batch {
				r.stored = r.stored || r.log.partition == partition && r.log.epoch == epoch
			}
			return nil
		},
	})
	for _, r := range batch {
		if err == nil && !r.stored {
			r.done <- ErrFenced
		} else {
			r.done <- err
		}
	}
}
