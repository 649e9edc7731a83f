// Package examples holds the code of docs/recipes.md and docs/schedules.md, one job to a file.
// Its tests run each job against a real server, and check that the pages quote the code exactly.
package examples
