// Package version tells which build of timerd this is.
package version

import (
	"cmp"
	"runtime/debug"
)

// stamp is set by the linker, in releases and container images.
var stamp string

// String returns the stamp, or else the module's version as the go command recorded it.
func String() string {
	var recorded string
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(info.Deps, &info.Main) {
			if module.Path == "github.com/timerd/timerd" {
				recorded = module.Version
			}
		}
	}
	return cmp.Or(stamp, recorded, "(devel)")
}
