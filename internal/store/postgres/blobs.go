package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/timerd/timerd/internal/store/journal"
)

// pieceBytes is part of the stored format.
const pieceBytes = 1 << 20

// fenceSQL has a row while the Log is the partition's owner, and keeps a successor waiting until the commit.
const fenceSQL = `SELECT FROM timerd_partitions WHERE partition = $1 AND epoch = $2 AND owner = $3 FOR SHARE`

var _ journal.Blobs = (*Log)(nil)

// WriteBlob implements journal.Blobs. A piece that is sent again is written
// again, so that its commit waits for the standby.
func (l *Log) WriteBlob(ctx context.Context, number uint64, data []byte) error {
	for piece := 0; piece == 0 || len(data) > 0; piece++ {
		size := min(len(data), pieceBytes)
		rows, err := l.runOnBlobs(ctx, l.store.blobWritePool, statement{
			sql: `INSERT INTO timerd_blobs (partition, number, piece, data)
				SELECT $1, $4, $5, coalesce($6, ''::bytea) WHERE EXISTS (` + fenceSQL + `)
				ON CONFLICT (partition, number, piece) DO UPDATE SET data = excluded.data`,
			args: []any{l.partition, l.epoch, l.lease.id, int64(number), piece, data[:size]},
		})
		if err != nil {
			return err
		}
		if rows == 0 {
			return l.fail(ErrFenced)
		}
		data = data[size:]
	}
	return nil
}

// ReadBlobs implements journal.Blobs, in one round trip.
func (l *Log) ReadBlobs(ctx context.Context, ranges []journal.BlobRange) error {
	parts := splitAtPieces(ranges)
	if len(parts) == 0 {
		return nil
	}
	numbers, offsets, lengths := make([]int64, len(parts)), make([]int64, len(parts)), make([]int32, len(parts))
	for i, part := range parts {
		numbers[i], offsets[i], lengths[i] = int64(part.Blob), part.Offset, int32(len(part.Into))
	}
	var (
		place   int
		data    pgtype.DriverBytes
		missing error
	)
	err := l.readAsOwner(ctx, statement{
		sql: `SELECT place - 1, (
				SELECT substring(data, (part.start % $5)::integer + 1, part.length) FROM timerd_blobs b
				WHERE b.partition = $1 AND b.number = part.number AND b.piece = part.start / $5)
			FROM unnest($2::bigint[], $3::bigint[], $4::integer[]) WITH ORDINALITY AS part (number, start, length, place)`,
		args: []any{l.partition, numbers, offsets, lengths, pieceBytes},
		into: []any{&place, &data},
		each: func() error {
			if part := parts[place]; copy(part.Into, data) < len(part.Into) {
				missing = fmt.Errorf("%s: %w", l.BlobName(part.Blob), journal.ErrBlobMissing)
			}
			return nil
		},
	})
	if err != nil {
		return err
	}
	return missing
}

// splitAtPieces returns ranges that each lie within one piece.
func splitAtPieces(ranges []journal.BlobRange) []journal.BlobRange {
	parts := make([]journal.BlobRange, 0, len(ranges))
	for _, r := range ranges {
		for len(r.Into) > 0 {
			size := min(int64(len(r.Into)), pieceBytes-r.Offset%pieceBytes)
			parts = append(parts, journal.BlobRange{Blob: r.Blob, Offset: r.Offset, Into: r.Into[:size]})
			r.Offset, r.Into = r.Offset+size, r.Into[size:]
		}
	}
	return parts
}

// DeleteBlob implements journal.Blobs.
func (l *Log) DeleteBlob(ctx context.Context, number uint64) error {
	var bytes int64
	rows, err := l.runOnBlobs(ctx, l.store.blobWritePool, statement{
		sql: `WITH fence AS (` + fenceSQL + `), gone AS (
				DELETE FROM timerd_blobs WHERE partition = $1 AND number = $4 AND EXISTS (SELECT FROM fence)
				RETURNING octet_length(data) AS bytes)
			SELECT (SELECT coalesce(sum(bytes), 0) FROM gone) FROM fence`,
		args: []any{l.partition, l.epoch, l.lease.id, int64(number)},
		into: []any{&bytes},
	})
	if err != nil {
		return err
	}
	if rows == 0 {
		return l.fail(ErrFenced)
	}
	l.store.blobGarbage.add(bytes)
	return nil
}

// ListBlobs implements journal.Blobs.
func (l *Log) ListBlobs(ctx context.Context) ([]uint64, error) {
	var stored []int64
	if err := l.readAsOwner(ctx, statement{
		sql:  `SELECT ARRAY(SELECT DISTINCT number FROM timerd_blobs WHERE partition = $1)`,
		args: []any{l.partition},
		into: []any{&stored},
	}); err != nil {
		return nil, err
	}
	numbers := make([]uint64, len(stored))
	for i, number := range stored {
		numbers[i] = uint64(number)
	}
	return numbers, nil
}

// BlobName implements journal.Blobs.
func (l *Log) BlobName(number uint64) string {
	return fmt.Sprintf("%s (partition %d, number %d)", l.store.qualify("timerd_blobs"), l.partition, int64(number))
}

// readAsOwner checks the owner after the read, so that what a successor has deleted is not taken for damage.
func (l *Log) readAsOwner(ctx context.Context, read statement) error {
	var owned bool
	if _, err := l.runOnBlobs(ctx, l.store.blobReadPool, read, l.askIfOwner(&owned)); err != nil {
		return err
	}
	if !owned {
		return l.fail(ErrFenced)
	}
	return nil
}

// runOnBlobs outlasts a short outage of the database, as Append does.
func (l *Log) runOnBlobs(ctx context.Context, p *pool, statements ...statement) (rows int64, err error) {
	if err := l.ended(); err != nil {
		return 0, err
	}
	err = l.retry(ctx, func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, l.store.timeout.Load())
		defer cancel()
		rows, err = l.store.transact(ctx, p, statements...)
		return err
	})
	return rows, err
}
