//go:build !linux

package slab

func populate[T any]([]T) {}
