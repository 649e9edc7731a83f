package journal

import (
	"context"
	"errors"
)

// Blobs are byte strings that never change, kept beside a Log by the same owner, under numbers
// that the owner picks. Whoever writes them adds checksums. The methods are safe for
// concurrent use, with each other and with the Log's, and none of them holds up Append.
type Blobs interface {
	// WriteBlob returns nil only once the blob would survive a power cut. It does not keep the
	// slice. After an error or a crash, part of the blob may be there: ListBlobs shows it and
	// DeleteBlob removes it. An error leaves the Log usable.
	WriteBlob(ctx context.Context, number uint64, data []byte) error

	// ReadBlobs fills every range, in as few waits as it can. If a blob is missing
	// or too short, the error wraps ErrBlobMissing.
	ReadBlobs(ctx context.Context, ranges []BlobRange) error

	// DeleteBlob does nothing if there is no such blob. A crash may bring a deleted blob back.
	DeleteBlob(ctx context.Context, number uint64) error

	// ListBlobs returns the number of every blob, in no order.
	ListBlobs(ctx context.Context) ([]uint64, error)

	// BlobName tells an operator where a blob is: a file's path, or a table and key.
	BlobName(number uint64) string
}

// A BlobRange is a part of a blob, and the memory to read it into.
type BlobRange struct {
	Blob   uint64
	Offset int64
	Into   []byte
}

// ErrBlobMissing is for bytes that the store does not have, as opposed to a store that did not answer.
var ErrBlobMissing = errors.New("it is missing or cut short")
