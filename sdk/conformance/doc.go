// Package conformance puts the Go, Python and Node clients through one set of scenarios, against
// real servers, so that they cannot drift apart. .ci/sdk runs it; a plain go test skips it.
//
// Each client runs in a driver: a program that takes a JSON request on each line of its input, makes
// that call concurrently with any others, and prints the reply. Names are the proto's. A duration
// ends in _ms; an instant does not, and is {"date": milliseconds} in a request and milliseconds in a reply.
// A handler prints the event "started", and then waits for a "finish" request to say what it does.
package conformance
