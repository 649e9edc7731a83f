package main

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"

	"github.com/timerd/timerd/internal/version"
)

type versionCmd struct {
	JSON bool `help:"Print JSON."`
}

func (cmd *versionCmd) Run() error {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	if cmd.JSON {
		return json.NewEncoder(os.Stdout).Encode(map[string]string{"version": version.String(), "go": runtime.Version(), "platform": platform})
	}
	_, err := fmt.Printf("timerd %s (%s, %s)\n", version.String(), runtime.Version(), platform)
	return err
}
