//go:build !linux

package shard

func systemClock() Clock { return PortableClock() }
