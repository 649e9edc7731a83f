//go:build !linux

package datadir

func readCached(uintptr, []byte, int64) bool { return false }
