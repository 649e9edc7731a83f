//go:build !linux

package shard

func sharpen(c *portableClock) Clock { return c }
