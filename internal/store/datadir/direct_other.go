//go:build !linux

package datadir

import "errors"

func setDirect(uintptr, bool) error { return errors.ErrUnsupported }
