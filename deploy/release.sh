#!/bin/sh
# Builds release archives and their checksums in dist/VERSION, or in $DIST.
# Usage: deploy/release.sh VERSION [OS/ARCH...]
set -eu

version=${1:-}
if ! printf '%s\n' "$version" | grep -Eqx 'v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?'; then
	echo "usage: deploy/release.sh VERSION [OS/ARCH...], with a version such as v1.2.3" >&2
	exit 2
fi
shift
[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

cd "$(dirname "$0")/.."
dist=${DIST:-dist/$version}
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$dist"

for platform; do
	export GOOS="${platform%/*}" GOARCH="${platform#*/}"
	name=timerd_${version}_${GOOS}_$GOARCH
	deploy/build.sh "$stage/$name/timerd$(go env GOEXE)" "$version"
	# Tracked files only, so that no key left in the checkout is shipped.
	# The image and these scripts build from source, which an archive does not have.
	git archive HEAD -- LICENSE README.md CHANGELOG.md docs deploy/grafana deploy/kubernetes deploy/nginx deploy/prometheus deploy/systemd \
		':(exclude)*_test.*' | tar -x -C "$stage/$name"
	tar -czf "$dist/$name.tar.gz" --owner=0 --group=0 -C "$stage" "$name"
	echo "$dist/$name.tar.gz"
done
cd "$dist"
sha256sum timerd_*.tar.gz >SHA256SUMS
