// Package memory keeps a process inside its memory: it finds how much there is,
// and limits and paces Go's collector.
package memory

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// Available returns the bytes of the process's cgroup or of the machine, whichever is less.
func Available() (int64, error) {
	machine, err := memlimit.FromSystem()
	if err != nil {
		return 0, fmt.Errorf("cannot tell how much memory the machine has: %w", err)
	}
	cgroup, err := memlimit.FromCgroup()
	switch {
	case err == nil:
		return int64(min(cgroup, machine)), nil
	case errors.Is(err, memlimit.ErrNoLimit), errors.Is(err, memlimit.ErrNoCgroup), errors.Is(err, memlimit.ErrCgroupsNotSupported):
		return int64(machine), nil
	}
	return 0, fmt.Errorf("cannot read the cgroup's memory limit: %w", err)
}

// SetGoLimit keeps Go's heap inside the Available bytes, unless the user or the program has chosen a limit.
func SetGoLimit() {
	if available, err := Available(); err == nil && os.Getenv("GOMEMLIMIT") == "" && debug.SetMemoryLimit(-1) == math.MaxInt64 {
		// The rest is for the program's text and for the kernel.
		debug.SetMemoryLimit(max(available-max(available/16, 72<<20), available/2))
	}
}
