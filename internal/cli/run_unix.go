//go:build unix

package cli

import (
	"fmt"
	"os/exec"
	"syscall"
)

// guardScript waits for its standard input to close, and then kills its process group.
const guardScript = `trap '' HUP INT TERM; echo; read _; kill -s KILL 0`

// runInGroup runs child in a process group of its own, and leaves nothing of that group running.
//
// The group's first member is a guard that reads a pipe from this process. The pipe closes however
// this process ends, SIGKILL included. A parent-death signal would reach only child, not its children.
func runInGroup(child *exec.Cmd) error {
	guard := exec.Command("/bin/sh", "-c", guardScript)
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := guard.StdinPipe()
	if err != nil {
		return err
	}
	ready, err := guard.StdoutPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		return fmt.Errorf("starting the guard of the command's process group: %w", err)
	}
	group := guard.Process.Pid
	defer func() {
		_ = syscall.Kill(-group, syscall.SIGKILL) // the guard may have been stopped with the rest
		_, _ = lifeline.Close(), guard.Wait()
	}()
	if _, err := ready.Read(make([]byte, 1)); err != nil { // from now on, it outlives a SIGTERM
		return fmt.Errorf("the guard of the command's process group ended: %w", err)
	}
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	child.Cancel = func() error { return syscall.Kill(-group, syscall.SIGTERM) }
	return child.Run()
}
