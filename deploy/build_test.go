package deploy_test

import (
	"debug/elf"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestTheImagesBuildCommandMakesAStaticStampedBinary(t *testing.T) {
	slow(t)
	stage := shell{dir: t.TempDir(), env: []string{"TARGETOS=linux", "TARGETARCH=" + runtime.GOARCH, "VERSION=v1.2.3"}}
	context := find(`(?m)^!(.+)$`, read("Dockerfile.dockerignore"))
	shell{dir: ".."}.run(t, "cp", append([]string{"-R", "--parents", "-t", stage.dir}, context...)...)
	dockerfile := read("Dockerfile")
	for _, command := range find(`(?m)^RUN (.*/out/.*)$`, dockerfile) {
		stage.run(t, "sh", "-c", strings.ReplaceAll(command, "/out/", "out/"))
	}

	binary := filepath.Join(stage.dir, "out", "timerd")
	file := must(elf.Open(binary))
	defer file.Close()
	if libraries := must(file.ImportedLibraries()); len(libraries) > 0 {
		t.Errorf("the binary needs %v, which the image lacks", libraries)
	}
	if version := stage.run(t, binary, "version"); !strings.Contains(version, "v1.2.3") {
		t.Errorf("the version is %s", version)
	}
	image := shell{dir: stage.dir, env: strings.Fields(strings.NewReplacer(":7070", ":0", ":7071", ":0").Replace(find(`(?m)^ENV (.*)$`, dockerfile)[0]))}
	if out, err := image.command(t, binary, "serve").CombinedOutput(); err == nil || !strings.Contains(string(out), "--insecure") {
		t.Errorf("with the image's settings alone: %v: %s", err, out)
	}
}

func TestTheImageKeepsItsTimersInAVolume(t *testing.T) {
	dockerfile := read("Dockerfile")
	directories := find(`(?m)^WORKDIR (.*)$`, dockerfile)
	within(t, directories[len(directories)-1:], find(`(?m)^VOLUME (.*)$`, dockerfile), "is not a volume")
}

func TestAReleaseUnpacksToAStampedBinary(t *testing.T) {
	slow(t)
	dist := shell{dir: t.TempDir()}
	shell{env: []string{"DIST=" + dist.dir}}.run(t, "sh", "release.sh", "v1.2.3", runtime.GOOS+"/"+runtime.GOARCH)
	name := "timerd_v1.2.3_" + runtime.GOOS + "_" + runtime.GOARCH
	dist.run(t, "sha256sum", "--check", "SHA256SUMS")
	dist.run(t, "tar", "-xzf", name+".tar.gz")
	files := dist.run(t, "tar", "-tzf", name+".tar.gz")
	if source := find(`(?m)^(.*(?:\.go|\.sh|_test\..*|Dockerfile.*))$`, files); len(source) > 0 || !strings.Contains(files, "deploy/systemd/timerd.service") {
		t.Errorf("the archive has %v among:\n%s", source, files)
	}
	if version := dist.run(t, filepath.Join(dist.dir, name, "timerd"), "version"); !strings.Contains(version, "v1.2.3") {
		t.Errorf("the version is %s", version)
	}
}

const importer = `package main

import (
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/shard"
)

func main() {
	done := make(chan struct{})
	shard.New().AfterFunc(time.Millisecond, func() { close(done) })
	<-done
	println(client.ErrNotFound.Error())
}
`

// It installs the last commit, by the steps in the manual.
func TestInstallAndImportFromAGitURL(t *testing.T) {
	slow(t)
	user := shell{dir: t.TempDir()}
	repository := filepath.Join(t.TempDir(), "timerd.git")
	user.run(t, "git", "init", "--bare", "--initial-branch=main", repository)
	user.run(t, "git", "-C", repository, "fetch", "--update-shallow", must(filepath.Abs("..")), "HEAD:main")

	// A module cache of its own, filled from the real one, leaves no copy of this commit behind.
	settings := strings.Fields(user.run(t, "go", "env", "GOMODCACHE", "GOPROXY"))
	user.env = []string{
		"GIT_CONFIG_GLOBAL=" + filepath.Join(user.dir, "gitconfig"), "GOBIN=" + user.dir, "GOFLAGS=-modcacherw -trimpath",
		"GOMODCACHE=" + t.TempDir(), "GOPROXY=file://" + settings[0] + "/cache/download," + settings[1],
		"GOPRIVATE=github.com/timerd", "CGO_ENABLED=0", // as above, to share the build cache
	}
	user.run(t, "git", "config", "--global", "url.file://"+repository+".insteadOf", "https://github.com/timerd/timerd")
	user.run(t, "go", "install", "github.com/timerd/timerd/cmd/timerd@main")
	commit := user.run(t, "git", "-C", repository, "rev-parse", "main")[:12]
	if version := user.run(t, filepath.Join(user.dir, "timerd"), "version"); strings.Contains(version, "devel") {
		t.Errorf("commit %s has the version %s", commit, version)
	}

	write(t, filepath.Join(user.dir, "main.go"), importer)
	user.run(t, "go", "mod", "init", "example.com/importer")
	user.run(t, "go", "get", "github.com/timerd/timerd/shard@main", "github.com/timerd/timerd/client@main")
	user.run(t, "go", "run", ".")
}
