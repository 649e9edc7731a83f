package postgres

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/timerd/timerd/internal/pgtest"
	"github.com/timerd/timerd/internal/store/journal"
	"github.com/timerd/timerd/internal/store/journal/journaltest"
	"github.com/timerd/timerd/internal/store/lease"
)

func readBlob(t *testing.T, log *Log, number uint64, offset, size int) ([]byte, error) {
	into := make([]byte, size)
	return into, log.ReadBlobs(t.Context(), []journal.BlobRange{{Blob: number, Offset: int64(offset), Into: into}})
}

func TestBlobsAreReadAcrossPiecesAndBelongToOnePartition(t *testing.T) {
	t.Parallel()
	node := newNode(t, pgtest.Shared(t).Database(t))
	log, other := acquire(t, node, 0), acquire(t, node, 1)
	const number = math.MaxUint64
	data := journaltest.Record(1, 2*pieceBytes+100)
	check(t, log.WriteBlob(t.Context(), number, data))
	check(t, log.WriteBlob(t.Context(), 1, nil))
	check(t, other.DeleteBlob(t.Context(), number))
	for _, r := range [][2]int{{0, len(data)}, {pieceBytes - 1, 2}, {pieceBytes, 2000}, {len(data) - 1, 1}} {
		got, err := readBlob(t, log, number, r[0], r[1])
		if check(t, err); !bytes.Equal(got, data[r[0]:][:r[1]]) {
			t.Errorf("the %d bytes at %d differ", r[1], r[0])
		}
	}
	_, err := readBlob(t, log, number, len(data)-1, 2)
	expectError(t, err, journal.ErrBlobMissing)
	_, err = readBlob(t, other, number, 0, 1)
	expectError(t, err, journal.ErrBlobMissing)
	numbers, err := log.ListBlobs(t.Context())
	if check(t, err); !slices.Equal(slices.Sorted(slices.Values(numbers)), []uint64{1, number}) {
		t.Errorf("the blobs are %v", numbers)
	}
}

func TestADeposedOwnerChangesNoBlobAndSeesNoDamage(t *testing.T) {
	t.Parallel()
	url := pgtest.Shared(t).Database(t)
	old, successor := newNode(t, url), newNode(t, url)
	writing, deleting, reading := acquire(t, old, 0), acquire(t, old, 1), acquire(t, old, 2)
	for _, log := range []*Log{deleting, reading} {
		check(t, log.WriteBlob(t.Context(), 1, []byte("x")))
	}
	depose(t, url, old)
	acquire(t, successor, 0)
	acquire(t, successor, 1)
	check(t, acquire(t, successor, 2).DeleteBlob(t.Context(), 1))

	expectError(t, writing.WriteBlob(t.Context(), 1, []byte("x")), ErrFenced)
	expectError(t, deleting.DeleteBlob(t.Context(), 1), ErrFenced)
	if _, err := readBlob(t, reading, 1, 0, 1); !errors.Is(err, ErrFenced) || errors.Is(err, journal.ErrBlobMissing) {
		t.Errorf("the read returned %v", err)
	}
	if left := query[string](t, url, `SELECT array_agg(partition)::text FROM timerd_blobs`); left != "{1}" {
		t.Errorf("the partitions with blobs are %s", left)
	}
}

func TestStuckBlobWritesHoldUpNothingButATakeover(t *testing.T) {
	t.Parallel()
	url := pgtest.Shared(t).Database(t)
	old, successor := newNode(t, url), newNode(t, url)
	log := filled(t, old, 0, 1)
	check(t, log.WriteBlob(t.Context(), 1, []byte("x")))

	// Uncommitted rows with the same keys hold the writes up, after they have passed the fence.
	blocker, err := pgx.Connect(t.Context(), url)
	check(t, err)
	_, err = blocker.Exec(t.Context(), `BEGIN; INSERT INTO timerd_blobs SELECT generate_series(2, 30), 0, 0, ''`)
	check(t, err)
	var racing sync.WaitGroup
	for number := range uint64(2 * maxConns) {
		racing.Go(func() { _ = log.WriteBlob(t.Context(), 2+number, []byte("y")) })
	}
	await(t, url, fmt.Sprintf(someoneWaitsForALock, 1))
	journaltest.Append(t, log, 2, 3, 10)
	check(t, old.Renew(t.Context(), lease.Offer{}))
	_, err = readBlob(t, log, 1, 0, 1)
	check(t, err)

	depose(t, url, old)
	var acquireErr error
	racing.Go(func() { _, acquireErr = tryAcquire(t, successor, 0) })
	await(t, url, fmt.Sprintf(someoneWaitsForALock, 2))
	check(t, blocker.Close(t.Context()))
	racing.Wait()
	check(t, acquireErr)
}
