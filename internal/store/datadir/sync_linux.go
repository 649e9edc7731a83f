package datadir

import (
	"syscall"
	_ "unsafe" // for go:linkname

	"github.com/cockroachdb/pebble/v2/vfs"
)

// The runtime keeps these two for programs that link to them: see go.dev/issue/67401.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// syncWithoutP is SyncData for a file of the real file system, and lets other goroutines have the P meanwhile.
// An ordinary system call keeps its P until the runtime notices, which in a busy program takes
// longer than a sync. On two cores that cost a tenth of the throughput (bench's row "encoded").
func syncWithoutP(file vfs.File) error {
	if errno := fdatasyncWithoutP(file.Fd()); errno != 0 {
		return errno
	}
	return nil
}

// A goroutine with no P must not grow its stack or call the race detector.
//
//go:nosplit
//go:norace
func fdatasyncWithoutP(fd uintptr) syscall.Errno {
	entersyscallblock()
	_, _, errno := syscall.RawSyscall(syscall.SYS_FDATASYNC, fd, 0, 0)
	exitsyscall()
	return errno
}
