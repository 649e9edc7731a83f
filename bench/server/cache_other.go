//go:build !linux

package server

import (
	"errors"
	"os"
)

func dropCache(*os.File) error { return errors.New("dropping files from the page cache needs Linux") }
