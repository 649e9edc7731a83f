package timerdv1

// Limits that a server's flags can change.
const (
	DefaultMaxID      = 256       // bytes
	DefaultMaxQueue   = 128       // bytes in a queue's name
	DefaultMaxPayload = 256 << 10 // bytes
	DefaultMaxBatch   = 10_000    // operations or receipts in one request
	DefaultMaxQueues  = 10_000    // queues with a timer, a watcher or a pause
)

// Limits that are the same on every server.
const (
	MaxMessage  = 4 << 20 // bytes in a request or a reply, which is a stock client's limit
	MaxPageSize = 10_000  // a larger page_size is taken as this
	MaxHeaders  = 4 << 10 // bytes in the keys and values of a timer's headers
	MaxInFlight = 100_000 // firings that one watcher may hold
)
