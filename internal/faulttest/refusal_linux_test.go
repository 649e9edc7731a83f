package faulttest

import (
	"context"
	"crypto/sha256"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/timerd/timerd/internal/store/datadir"
)

func TestServeRefusesAStoreItCannotTrustAndLeavesItAlone(t *testing.T) {
	for name, test := range map[string]struct {
		spoil func(t *testing.T, dir string)
		want  string
	}{
		"newer record format": {appendNewerHeader, "run a newer timerd"},
		"damaged segment":     {func(t *testing.T, dir string) { migrate(t, dir); flipByte("*.journal")(t, dir) }, "damaged"},
		"damaged table":       {flipByte("*.sst"), "damaged"},
		"damaged log":         {flipByte("*.log"), "damaged"},
		"in use":              {serveIdly, "in use"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := copyFixture(t)
			test.spoil(t, dir)
			before := fingerprint(t, dir)
			must(t, build())
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			cmd := timerd(ctx, t, "serve", "--listen", "127.0.0.1:0", "--http=", "--data", dir)
			if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() <= 0 || !strings.Contains(strings.ReplaceAll(string(out), dir, ""), test.want) {
				t.Errorf("%v, want a refusal that says %q:\n%s", cmd.ProcessState, test.want, out)
			}
			if !maps.Equal(before, fingerprint(t, dir)) {
				t.Error("the directory was changed")
			}
		})
	}
}

func appendNewerHeader(t *testing.T, dir string) {
	const opHeader, version = 1, 200
	migrate(t, dir, []byte{opHeader, version})
}

// migrate brings dir to the present format, and appends some records.
func migrate(t *testing.T, dir string, records ...[]byte) {
	log, err := datadir.Open(dir, datadir.Options{})
	must(t, err)
	var last uint64
	must(t, log.Replay(t.Context(), func(seq uint64, _ []byte) error {
		last = seq
		return nil
	}))
	for i, record := range records {
		must(t, log.Append(t.Context(), last+1+uint64(i), record))
	}
	must(t, log.Close())
}

func flipByte(pattern string) func(*testing.T, string) {
	return func(t *testing.T, dir string) {
		paths, err := filepath.Glob(filepath.Join(dir, pattern))
		must(t, err)
		content, err := os.ReadFile(paths[0])
		must(t, err)
		content[60] ^= 1
		must(t, os.WriteFile(paths[0], content, 0o600))
	}
}

// serveIdly leaves a daemon that holds the lock and is sure to write nothing.
func serveIdly(t *testing.T, dir string) {
	newDaemon(t, "--data", dir).awaitReady().freeze()
}

func fingerprint(t *testing.T, dir string) map[string][sha256.Size]byte {
	entries, err := os.ReadDir(dir)
	must(t, err)
	sums := map[string][sha256.Size]byte{}
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if must(t, err); entry.Name() != "LOCK" {
			sums[entry.Name()] = sha256.Sum256(content)
		}
	}
	return sums
}
