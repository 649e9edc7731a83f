package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/timerd/timerd/client"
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

var fieldInMs = regexp.MustCompile(`\b(every|not_before|until|jitter|max_delay|grace|min_backoff|max_backoff|keep_ended)_ms\b( is -?\d+)?`)

// inUserTerms drops the _ms from a field's name, unless a number of milliseconds follows.
func inUserTerms(text string) string {
	return fieldInMs.ReplaceAllStringFunc(text, func(match string) string { return strings.TrimSuffix(match, "_ms") })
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
