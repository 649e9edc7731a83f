package datadir

import (
	"testing"

	"github.com/timerd/timerd/internal/store/journal/journaltest"
)

// Direct writes happen only on a real file system, where they share pages with the cached writes on either side.
func TestBulkAndSmallRecordsInTurnComeBackWhole(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	var last uint64
	for range 3 {
		l := mustOpen(t, dir, nil)
		journaltest.Expect(t, l, 1, last)
		for _, size := range []int{bulkRecord - headerSize + pageSize, bulkRecord, 100, bulkRecord + 1, 3 << 20, smallRecord, 1, bulkRecord} {
			last++
			journaltest.Append(t, l, last, last, size)
		}
		check(t, l.Close())
	}
}
