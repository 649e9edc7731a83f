#!/bin/sh
# Builds a static timerd for $GOOS and $GOARCH, from the root of the repository.
# Usage: deploy/build.sh OUTPUT [VERSION]
set -eu
CGO_ENABLED=0 exec go build -trimpath -o "${1:?usage: deploy/build.sh OUTPUT [VERSION]}" \
	-ldflags "-s -w -X github.com/timerd/timerd/internal/version.stamp=${2:-}" ./cmd/timerd
