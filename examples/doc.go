// Package examples holds the code of docs/recipes.md, one job to a file.
// Its tests run each job against a real server, and check that the page quotes the code exactly.
package examples
