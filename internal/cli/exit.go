package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitNotFound    = 3
	exitConflict    = 4 // too late, already exists, another generation, or kept though dead or stopped
	exitUnavailable = 5
	exitUnknown     = 6
	exitDenied      = 7
	exitFull        = 8
	exitInterrupted = 130
)

// An exitError is a failure that the command line itself has classed.
type exitError struct {
	error
	code int
}

func fail(code int, format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), code}
}

// Usage marks err as a mistake in the command line.
func Usage(err error) error { return exitError{err, exitUsage} }

var exits = []struct {
	err    error
	code   int
	remedy string
}{
	{client.ErrUnknownOutcome, exitUnknown, "; check with 'timerd get' or 'timerd list'"},
	{context.Canceled, exitInterrupted, ""},
	{client.ErrInvalid, exitUsage, ""},
	{client.ErrTooLarge, exitUsage, ""},
	{client.ErrNotFound, exitNotFound, ""},
	{client.ErrAlreadyExists, exitConflict, ""},
	{client.ErrWrongGeneration, exitConflict, ""},
	{client.ErrUnreachable, exitUnavailable, ""},
	{client.ErrNotServing, exitUnavailable, ""},
	{client.ErrUnauthenticated, exitDenied, "; set TIMERD_TOKEN or --token"},
	{client.ErrPermissionDenied, exitDenied, ""},
	{client.ErrQueueFull, exitFull, ""},
	{client.ErrMemoryFull, exitFull, ""},
	{client.ErrDiskFull, exitFull, ""},
	{client.ErrTooManyQueues, exitFull, ""},
	{client.ErrTooManyStreams, exitFull, ""},
}

// Report prints a command's error, if there is one, and returns the exit code.
func Report(err error) int {
	if err == nil {
		return 0
	}
	code, remedy := classify(err)
	note("timerd: %s%s", explain(err), remedy)
	return code
}

// explain returns err's text, with a server's names for fields as flags and files have them.
func explain(err error) string {
	if errors.Is(err, client.ErrInvalid) {
		return inUserTerms(err.Error())
	}
	return err.Error()
}

var (
	fieldInMs = regexp.MustCompile(`\b(every|not_before|until|jitter|max_delay|grace|min_backoff|max_backoff|keep_ended)_ms\b`)
	// A comparison is such as "min_backoff_ms is 5000, which is more than max_backoff_ms, 1000".
	comparison = regexp.MustCompile(`^(\w+)_ms is (\d+)([,;] .*, )(\d+)$`)
)

// inUserTerms rewrites the API's words about milliseconds, which neither flags nor files use.
func inUserTerms(text string) string {
	if parts := comparison.FindStringSubmatch(text); parts != nil {
		spell := func(digits string) string {
			ms, _ := strconv.ParseInt(digits, 10, 64)
			if parts[1] == "not_before" {
				return timetext.Local(time.UnixMilli(ms))
			}
			return spelling.DurationOf(ms).String()
		}
		text = parts[1] + " is " + spell(parts[2]) + parts[3] + spell(parts[4])
	} else if strings.Contains(text, "_ms is ") { // its number would lose its unit
		return text
	}
	return fieldInMs.ReplaceAllString(text, "$1")
}

func classify(err error) (code int, remedy string) {
	if e, ok := errors.AsType[exitError](err); ok {
		return e.code, ""
	}
	for _, e := range exits {
		if errors.Is(err, e.err) {
			return e.code, e.remedy
		}
	}
	return exitFailed, ""
}
