//go:build !unix

package cli

import "os/exec"

// runInGroup runs child. With no process groups here, cancelling it kills it alone.
func runInGroup(child *exec.Cmd) error { return child.Run() }
