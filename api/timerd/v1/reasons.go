package timerdv1

// ErrorDomain is the domain of the google.rpc.ErrorInfo in a failed call.
const ErrorDomain = "timerd"

// The stable reasons of Error.reason and ErrorInfo.reason, with their status codes.
const (
	ReasonInvalidArgument  = "INVALID_ARGUMENT"  // INVALID_ARGUMENT
	ReasonAlreadyExists    = "ALREADY_EXISTS"    // ALREADY_EXISTS
	ReasonNotFound         = "NOT_FOUND"         // NOT_FOUND
	ReasonWrongGeneration  = "WRONG_GENERATION"  // FAILED_PRECONDITION
	ReasonRequestTooLarge  = "REQUEST_TOO_LARGE" // RESOURCE_EXHAUSTED
	ReasonTooManyQueues    = "TOO_MANY_QUEUES"   // RESOURCE_EXHAUSTED
	ReasonTooManyStreams   = "TOO_MANY_STREAMS"  // RESOURCE_EXHAUSTED
	ReasonQueueFull        = "QUEUE_FULL"        // RESOURCE_EXHAUSTED
	ReasonMemoryFull       = "MEMORY_FULL"       // RESOURCE_EXHAUSTED
	ReasonDiskFull         = "DISK_FULL"         // RESOURCE_EXHAUSTED
	ReasonDamaged          = "DAMAGED"           // DATA_LOSS: the store has lost or altered a frozen timer
	ReasonUnauthenticated  = "UNAUTHENTICATED"   // UNAUTHENTICATED
	ReasonPermissionDenied = "PERMISSION_DENIED" // PERMISSION_DENIED
	ReasonNotServing       = "NOT_SERVING"       // ABORTED: not applied, so send it again
	ReasonOutcomeUnknown   = "OUTCOME_UNKNOWN"   // UNAVAILABLE: it may have been applied
)
