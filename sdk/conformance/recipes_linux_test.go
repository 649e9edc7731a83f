package conformance

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/atomic"
)

func TestTheRecipesCurlCommandsWork(t *testing.T) {
	skipUnlessAsked(t)
	s := scene{T: t}
	srv := s.serve("--http=127.0.0.1:0")
	var delivered atomic.String
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a short one fails the test
		delivered.Store(string(body))
	}))
	defer receiver.Close()

	page, err := os.ReadFile("../../docs/recipes.md")
	s.must(err)
	local := strings.NewReplacer("localhost:7071", srv.http, "http://localhost:8080", receiver.URL, "curl ", "curl -sS --fail-with-body ")
	for _, block := range regexp.MustCompile("(?s)```sh\n(curl .*?)```").FindAllStringSubmatch(string(page), -1) {
		out, err := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", local.Replace(block[1])).CombinedOutput()
		s.expect(err == nil, block[1], string(out))
	}
	s.eventually("the webhook is called", func() bool { return delivered.Load() == `{"paid": true}` })
}
