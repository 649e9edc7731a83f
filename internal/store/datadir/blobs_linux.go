package datadir

import "golang.org/x/sys/unix"

// readCached fills b if that takes no wait for the disk, and reports whether it did.
func readCached(fd uintptr, b []byte, offset int64) bool {
	n, err := unix.Preadv2(int(fd), [][]byte{b}, offset, unix.RWF_NOWAIT)
	return err == nil && n == len(b)
}
