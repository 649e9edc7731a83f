//go:build !linux

package datadir

import "github.com/cockroachdb/pebble/v2/vfs"

func syncWithoutP(file vfs.File) error { return file.SyncData() }
