package deploy_test

import (
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const manual = "../docs/operations.md"

// find returns what the pattern's one group matches.
func find(pattern, text string) (found []string) {
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, m[1])
	}
	return found
}

// within fails unless there are some names, and all are among the known.
func within(t *testing.T, names, known []string, problem string) {
	t.Helper()
	if len(names) == 0 {
		t.Errorf("found nothing to check that %s", problem)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			t.Errorf("%s %s", name, problem)
		}
	}
}

func TestEveryVariableIsOneThatServeReads(t *testing.T) {
	const variable = `(TIMERD_[A-Z_]+)`
	text := read(manual)
	if err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasSuffix(path, ".go") {
			text += read(path)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	within(t, find(variable, text), find(variable, shell{}.run(t, timerd(t), "serve", "--help")), "is not read by timerd serve")
}

func TestTheManualListsExactlyTheFlagsOfServe(t *testing.T) {
	actual := find(`(?m)^ {2,6}(--[a-z-]+)`, shell{}.run(t, timerd(t), "serve", "--help"))
	listed := find(`(--[a-z-]+)`, strings.Join(find("(?m)^\\| (`--[^|]*)", read(manual)), " "))
	within(t, actual, listed, "is not in the manual")
	within(t, listed, actual, "is not a flag of timerd serve")
}

func TestEveryAlertHasATestAndARemedy(t *testing.T) {
	alerts := find(`alert: (\w+)`, read("prometheus/alerts.yml"))
	within(t, alerts, find(`- alertname: (\w+)`, read("prometheus/alerts_test.yml")), "fires in no test")
	within(t, alerts, find("(?m)^\\| `(Timerd\\w+)`", read(manual)), "is not in the manual")
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	unit := filepath.Join(t.TempDir(), "timerd.service")
	write(t, unit, strings.Replace(read("systemd/timerd.service"), "/usr/local/bin/timerd", timerd(t), 1))
	// A misspelt setting is only a warning.
	if out := (shell{}).run(t, "systemd-analyze", "verify", unit); strings.Contains(out, "timerd.service") {
		t.Error(out)
	}
	shell{}.run(t, "systemd-analyze", "security", "--offline=true", "--threshold=15", unit)
}
