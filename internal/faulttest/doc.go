// Package faulttest holds timerd to its promises while power, disks, clocks,
// processes and the database fail. It has only tests; docs/guarantees.md says
// what each one shows, and how to run the longer modes.
package faulttest
