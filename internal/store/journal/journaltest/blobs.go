package journaltest

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/timerd/timerd/internal/store/journal"
)

// RunBlobs tests the contract of journal.Blobs. Each call of newStore must give an empty store.
func RunBlobs(t *testing.T, newStore func(*testing.T) Opener) {
	for name, test := range map[string]func(*testing.T, Opener){
		"BlobsOfAnySizeSurviveReopening":  blobsSurvive,
		"BytesThatAreNotThereAreMissing":  blobsMissing,
		"DeletedBlobsNumberCanBeReused":   blobNumberReused,
		"BlobsAreUsedBesideAppendAndEach": blobsBesideAppend,
	} {
		t.Run(name, func(t *testing.T) { test(t, newStore(t)) })
	}
}

func blobsOf(log journal.Log) journal.Blobs { return log.(journal.Blobs) }

func expectBlobs(t *testing.T, log journal.Log, want ...uint64) {
	t.Helper()
	got, err := blobsOf(log).ListBlobs(t.Context())
	check(t, err)
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("the blobs are %v, want %v", got, want)
	}
}

// readsAs reads a whole blob.
func readsAs(t *testing.T, log journal.Log, number uint64, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	if err := blobsOf(log).ReadBlobs(t.Context(), []journal.BlobRange{{Blob: number, Into: got}}); err != nil || !bytes.Equal(got, want) {
		t.Errorf("blob %d does not read as it was written: %v", number, err)
	}
}

func blobsSurvive(t *testing.T, open Opener) {
	numbers, sizes := []uint64{1, 2, 7, 1 << 40}, []int{1, 2048, 3<<20 + 800<<10 + 5, 70_000}
	var contents [][]byte
	use(t, open, 1, 0, func(log journal.Log) {
		expectBlobs(t, log)
		for i, number := range numbers {
			b := Record(number, sizes[i])
			contents = append(contents, slices.Clone(b))
			check(t, blobsOf(log).WriteBlob(t.Context(), number, b))
			clear(b)
		}
		Append(t, log, 1, 3, 10)
		check(t, log.Truncate(t.Context(), 3))
	})
	use(t, open, 3, 3, func(log journal.Log) {
		expectBlobs(t, log, numbers...)
		random := rand.New(rand.NewPCG(1, 2))
		ranges := make([]journal.BlobRange, 200)
		for i := range ranges {
			size := sizes[i%len(sizes)]
			from := random.IntN(size)
			ranges[i] = journal.BlobRange{Blob: numbers[i%len(sizes)], Offset: int64(from), Into: make([]byte, 1+random.IntN(min(size-from, 40_000)))}
		}
		check(t, blobsOf(log).ReadBlobs(t.Context(), ranges))
		for i, r := range ranges {
			if !bytes.HasPrefix(contents[i%len(sizes)][r.Offset:], r.Into) {
				t.Errorf("%d bytes at %d of blob %d are wrong", len(r.Into), r.Offset, r.Blob)
			}
		}
		for i, number := range numbers {
			readsAs(t, log, number, contents[i])
		}
		check(t, blobsOf(log).ReadBlobs(t.Context(), nil))
		if name := blobsOf(log).BlobName(1); name == blobsOf(log).BlobName(2) {
			t.Errorf("two blobs are named %q", name)
		}
	})
}

func blobsMissing(t *testing.T, open Opener) {
	use(t, open, 1, 0, func(log journal.Log) {
		blobs := blobsOf(log)
		for number := range uint64(2) {
			check(t, blobs.WriteBlob(t.Context(), number+1, Record(1, 100)))
			readsAs(t, log, number+1, Record(1, 100))
		}
		check(t, blobs.DeleteBlob(t.Context(), 2))
		check(t, blobs.DeleteBlob(t.Context(), 2))
		expectBlobs(t, log, 1)
		good := journal.BlobRange{Blob: 1, Into: make([]byte, 10)}
		for _, bad := range []journal.BlobRange{{Blob: 2}, {Blob: 3}, {Blob: 1, Offset: 91}, {Blob: 1, Offset: 100}, {Blob: 1, Offset: 1 << 24}} {
			bad.Into = make([]byte, 10)
			for _, ranges := range [][]journal.BlobRange{{bad}, {good, bad, good}} {
				if err := blobs.ReadBlobs(t.Context(), ranges); !errors.Is(err, journal.ErrBlobMissing) {
					t.Errorf("reading blob %d at %d, among %d ranges, returned %v", bad.Blob, bad.Offset, len(ranges), err)
				}
			}
		}
		Append(t, log, 1, 1, 10)
	})
}

func blobNumberReused(t *testing.T, open Opener) {
	use(t, open, 1, 0, func(log journal.Log) {
		for version := range uint64(2) {
			check(t, blobsOf(log).DeleteBlob(t.Context(), 1))
			check(t, blobsOf(log).WriteBlob(t.Context(), 1, Record(version, 5000)))
			readsAs(t, log, 1, Record(version, 5000))
		}
	})
	use(t, open, 1, 0, func(log journal.Log) { readsAs(t, log, 1, Record(1, 5000)) })
}

func blobsBesideAppend(t *testing.T, open Opener) {
	use(t, open, 1, 0, func(log journal.Log) {
		blobs := blobsOf(log)
		check(t, blobs.WriteBlob(t.Context(), 100, Record(100, 3000)))
		var users sync.WaitGroup
		defer users.Wait()
		for user := range uint64(3) {
			users.Go(func() {
				for number := 10*user + 1; number < 10*user+5; number++ {
					err := blobs.WriteBlob(t.Context(), number, Record(number, 20_000))
					readsAs(t, log, number, Record(number, 20_000))
					readsAs(t, log, 100, Record(100, 3000))
					if err := errors.Join(err, blobs.DeleteBlob(t.Context(), number)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		Append(t, log, 1, 10, 1000)
		users.Wait()
		expectBlobs(t, log, 100)
	})
	use(t, open, 1, 10, nil)
}
