//go:build !invariants

package grpcapi

func poison([]byte) {}
