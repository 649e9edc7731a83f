package journaltest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/timerd/timerd/internal/store/journal"
)

// MemoryBlobs is journal.Blobs in a map, for a test's Log to embed. Its zero value is empty.
type MemoryBlobs struct {
	mu    sync.RWMutex
	blobs map[uint64][]byte
}

// WriteBlob implements journal.Blobs.
func (m *MemoryBlobs) WriteBlob(_ context.Context, number uint64, data []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.blobs == nil {
		m.blobs = map[uint64][]byte{}
	}
	m.blobs[number] = slices.Clone(data)
	return nil
}

// ReadBlobs implements journal.Blobs.
func (m *MemoryBlobs) ReadBlobs(_ context.Context, ranges []journal.BlobRange) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, r := range ranges {
		blob, ok := m.blobs[r.Blob]
		if !ok || r.Offset+int64(len(r.Into)) > int64(len(blob)) {
			return fmt.Errorf("%s: %w", m.BlobName(r.Blob), journal.ErrBlobMissing)
		}
		copy(r.Into, blob[r.Offset:])
	}
	return nil
}

// DeleteBlob implements journal.Blobs.
func (m *MemoryBlobs) DeleteBlob(_ context.Context, number uint64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.blobs, number)
	return nil
}

// ListBlobs implements journal.Blobs.
func (m *MemoryBlobs) ListBlobs(context.Context) ([]uint64, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Keys(m.blobs)), nil
}

// BlobName implements journal.Blobs.
func (*MemoryBlobs) BlobName(number uint64) string { return fmt.Sprint("blob ", number) }

// Blob returns a blob's own bytes, which a test may damage while nothing reads them.
func (m *MemoryBlobs) Blob(number uint64) []byte {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.blobs[number]
}
