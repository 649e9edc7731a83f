package server

import (
	"time"

	"golang.org/x/sys/unix"
)

// CPU returns the user and system time used since the last Start. It reads the
// process's own clock, because /proc counts in steps of 10 ms.
func (s *Server) CPU() (time.Duration, error) {
	clock := ^int32(s.cmd.Process.Pid)<<3 | 2 // As clock_getcpuclockid(3) makes it.
	var used unix.Timespec
	err := unix.ClockGettime(clock, &used)
	return time.Duration(used.Nano()), err
}
