package slab

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// populate has the kernel supply an array's pages in one call, which saves
// a third of the time of faulting them in one by one (BenchmarkGrow).
func populate[T any](array []T) {
	bytes := unsafe.Slice((*byte)(unsafe.Pointer(&array[0])), len(array)*int(unsafe.Sizeof(array[0])))
	_ = unix.Madvise(bytes, unix.MADV_POPULATE_WRITE) // if it fails, they fault as usual
}
