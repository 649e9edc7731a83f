// Package timerdv1 is timerd's gRPC API, generated from timerd.proto.
//
// Go programs usually want package client instead, which merges concurrent
// calls onto the Batch stream and speaks in time.Duration and time.Time.
package timerdv1
