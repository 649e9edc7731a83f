package ceiling

import (
	"errors"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const ringBytes = 64 << 20

// A ring is a file that is written over and over. That is the cheapest way to
// sync bytes, as the file system has no new blocks or length to record.
type ring struct {
	file vfs.File

	mu      sync.Mutex // guards the next two
	offset  int64
	written int64 // requests

	syncMu sync.Mutex // held while syncing
	synced int64      // requests
}

func createRing(path string) (*ring, error) {
	file, err := vfs.Default.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	// Filled a page at a time, the file took large payloads at little over half the rate.
	chunk := make([]byte, 1<<20)
	for written := 0; written < ringBytes && err == nil; written += len(chunk) {
		_, err = file.Write(chunk)
	}
	return &ring{file: file}, errors.Join(err, file.Sync())
}

// commit returns once request is on disk. Those that wait together share one sync.
func (r *ring) commit(request []byte) error {
	r.mu.Lock()
	if r.offset+int64(len(request)) > ringBytes {
		r.offset = 0
	}
	_, err := r.file.WriteAt(request, r.offset)
	r.offset += int64(len(request))
	r.written++
	mine := r.written
	r.mu.Unlock()

	r.syncMu.Lock()
	defer r.syncMu.Unlock()
	if err != nil || r.synced >= mine {
		return err
	}
	r.mu.Lock()
	written := r.written
	r.mu.Unlock()
	if err := r.file.SyncData(); err != nil {
		return err
	}
	r.synced = written
	return nil
}
