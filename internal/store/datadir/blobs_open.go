package datadir

import (
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/atomic"
)

// maxOpenBlobs is how many blobs' files stay open between reads. A read of another also pays to
// open it. With the journal's files, they fit in the 256 descriptors that admission leaves to a store.
const maxOpenBlobs = 224

// An openBlob is closed by its last user. Being in openBlobs counts as a use.
type openBlob struct {
	file  vfs.File
	users atomic.Int32
}

func (b *openBlob) release() {
	if b.users.Dec() == 0 {
		_ = b.file.Close() // it was only read
	}
}

// openBlobs keeps files open for the next read. It does no I/O under its lock.
type openBlobs struct {
	mu    sync.Mutex
	blobs map[uint64]*openBlob
	// version counts the calls of forget. A file that was opened before
	// one may have been deleted, and keeping it open would keep its disk.
	version uint64
}

// find returns a blob for the caller to release, or else the version to give to add.
func (o *openBlobs) find(number uint64) (blob *openBlob, version uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if blob = o.blobs[number]; blob != nil {
		blob.users.Inc()
	}
	return blob, o.version
}

// add takes over a file, and returns it as find would.
func (o *openBlobs) add(number uint64, file vfs.File, version uint64) *openBlob {
	blob := &openBlob{file: file}
	blob.users.Inc()
	var evicted *openBlob
	o.mu.Lock()
	if version == o.version && o.blobs[number] == nil {
		if o.blobs == nil {
			o.blobs = map[uint64]*openBlob{}
		}
		if len(o.blobs) == maxOpenBlobs {
			for other := range o.blobs { // any will do, as reads fall at random
				evicted = o.blobs[other]
				delete(o.blobs, other)
				break
			}
		}
		blob.users.Inc()
		o.blobs[number] = blob
	}
	o.mu.Unlock()
	if evicted != nil {
		evicted.release()
	}
	return blob
}

func (o *openBlobs) forget(number uint64) {
	o.mu.Lock()
	blob := o.blobs[number]
	delete(o.blobs, number)
	o.version++
	o.mu.Unlock()
	if blob != nil {
		blob.release()
	}
}

// close is called when no read is in progress.
func (o *openBlobs) close() {
	for number := range o.blobs {
		o.forget(number)
	}
}
