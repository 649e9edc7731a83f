// Package cli holds the commands of timerd that talk to a running server.
//
// Each command is a struct of flags, tagged for kong, with a Run method. Results go to
// standard output, as text for people or with --json as one object per line; everything
// else goes to standard error.
package cli
