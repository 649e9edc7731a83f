package main

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
)

// version is set for a release with -ldflags '-X main.version=v1.2.3'.
var version string

// buildVersion is the release stamp, or else what the Go toolchain recorded.
func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

type versionCmd struct {
	JSON bool `help:"Print JSON."`
}

func (cmd *versionCmd) Run() error {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	if cmd.JSON {
		return json.NewEncoder(os.Stdout).Encode(map[string]string{"version": buildVersion(), "go": runtime.Version(), "platform": platform})
	}
	_, err := fmt.Printf("timerd %s (%s, %s)\n", buildVersion(), runtime.Version(), platform)
	return err
}
