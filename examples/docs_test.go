package examples

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestTheRecipesPageQuotesTheCodeExactly(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		must(t, err)
		return strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	files, err := filepath.Glob("*.go")
	must(t, err)
	var code strings.Builder
	for _, file := range append(files, "python/recipes.py", "node/recipes.mjs") {
		code.WriteString(read(file))
	}
	blocks := regexp.MustCompile("(?s)```(?:go|python|js)\n(.*?)```").FindAllStringSubmatch(read("../docs/recipes.md"), -1)
	if len(blocks) < 7 {
		t.Errorf("found %d blocks of code, want one for each of 7 recipes", len(blocks))
	}
	for _, block := range blocks {
		if !strings.Contains(code.String(), block[1]) {
			t.Errorf("no file here holds:\n%s", block[1])
		}
	}
}
