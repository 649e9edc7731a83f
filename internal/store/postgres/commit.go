package postgres

import (
	"context"
	"encoding/binary"
	"runtime"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

const (
	// A commit takes no more records past this.
	maxCommitBytes = 4 << 20

	// A commit of over bulkBytes shows that batches are streaming in. Up to ampleBytes, most of its
	// cost is the same whatever it holds, so a rest after it lets fewer commits do the same work.
	bulkBytes  = 16 << 10
	ampleBytes = 512 << 10
	rest       = time.Millisecond
)

type appendRequest struct {
	log    *Log
	seq    uint64
	seal   func() []byte
	record []byte // set as the commit is put together
	stored bool
	done   chan error
}

func (s *Store) append(ctx context.Context, log *Log, seq uint64, seal func() []byte) error {
	r := &appendRequest{log: log, seq: seq, seal: seal, done: make(chan error, 1)}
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
			batch, size := s.gather(first)
			if s.commit(batch); size > bulkBytes && size < ampleBytes {
				time.Sleep(rest)
			}
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *Store) gather(first *appendRequest) (batch []*appendRequest, size int) {
	// One call wakes the writers of many partitions. Let those that can run catch up.
	runtime.Gosched()
	for r := first; ; {
		if r.record = r.seal(); r.record == nil {
			r.record = []byte{} // not NULL
		}
		if batch, size = append(batch, r), size+len(r.record); size >= maxCommitBytes {
			return batch, size
		}
		select {
		case r = <-s.appends:
		default:
			return batch, size
		}
	}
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
	if len(batch) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(s.ctx, s.timeout.Load())
	defer cancel()
	err := s.use(ctx, s.appendPool, func(conn *pgx.Conn) error { return s.callAppend(ctx, conn, batch) })
	for _, r := range batch {
		if err == nil && !r.stored {
			r.done <- ErrFenced
		} else {
			r.done <- err
		}
	}
}

var (
	appendTypes = []uint32{pgtype.Int4ArrayOID, pgtype.Int8ArrayOID, pgtype.Int8ArrayOID, pgtype.Int8ArrayOID, pgtype.ByteaArrayOID, pgtype.TextOID}
	inBinary    = []int16{pgtype.BinaryFormatCode}
)

// callAppend marks the requests that were stored. It does without transact, which
// would copy the records several times, into new memory each time (BenchmarkAppend).
func (s *Store) callAppend(ctx context.Context, conn *pgx.Conn, batch []*appendRequest) (err error) {
	n := len(batch)
	partitions, records := make([]int32, n), make(pgtype.FlatArray[[]byte], n)
	epochs, owners, seqs := make([]int64, n), make([]int64, n), make([]int64, n)
	for i, r := range batch {
		partitions[i], records[i] = int32(r.log.partition), r.record
		epochs[i], owners[i], seqs[i] = r.log.epoch, r.log.lease.id, int64(r.seq)
	}
	for i, value := range []any{partitions, epochs, owners, seqs, records, quote(s.schema)} {
		if s.arguments[i], err = conn.TypeMap().Encode(appendTypes[i], pgtype.BinaryFormatCode, value, s.arguments[i][:0]); err != nil {
			return err
		}
	}
	var transaction pgconn.Batch
	transaction.ExecParams(beginSQL, nil, nil, nil, nil)
	transaction.ExecParams(s.qualify(`SELECT * FROM timerd_append($1, $2, $3, $4, $5, $6)`), s.arguments[:], appendTypes, inBinary, inBinary)
	transaction.ExecParams(`COMMIT`, nil, nil, nil, nil)
	results := conn.PgConn().ExecBatch(ctx, &transaction)
	for results.NextResult() {
		rows := results.ResultReader()
		for rows.NextRow() {
			partition, epoch := int(binary.BigEndian.Uint32(rows.Values()[0])), int64(binary.BigEndian.Uint64(rows.Values()[1]))
			for _, r := range batch {
				r.stored = r.stored || r.log.partition == partition && r.log.epoch == epoch
			}
		}
		_, _ = rows.Close() // results has the error too
	}
	return results.Close()
}
