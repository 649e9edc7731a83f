package ceiling

import (
	"fmt"
	"net/http"
	"os"
)

// HTTPCommand starts a copy of the benchmark as a net/http server whose handler does nothing at all. The address follows.
const HTTPCommand = "serve-no-http"

// ServeHTTPIfAsked never returns in such a copy.
func ServeHTTPIfAsked() {
	if len(os.Args) == 3 && os.Args[1] == HTTPCommand {
		fmt.Fprintln(os.Stderr, http.ListenAndServe(os.Args[2], http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
		os.Exit(1)
	}
}
