package cli

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/go-json-experiment/json"
)

// print writes a result: value with --json, or else the text.
func (f *Common) print(value any, format string, args ...any) error {
	if f.JSON {
		return writeJSON(os.Stdout, value)
	}
	_, err := fmt.Printf(format+"\n", args...)
	return err
}

// writeJSON writes one line in one call, so that a reader never sees half of it.
func writeJSON(w io.Writer, value any) error {
	line, err := json.Marshal(value)
	if err == nil {
		_, err = w.Write(append(line, '\n'))
	}
	return err
}

// note tells the user something that is not a result.
func note(format string, args ...any) {
	fmt.Fprintln(os.Stderr, strings.Map(func(r rune) rune {
		if r != '\n' && !unicode.IsPrint(r) {
			return unicode.ReplacementChar
		}
		return r
	}, fmt.Sprintf(format, args...)))
}

// plain returns s as it is, or quoted if it holds anything that a terminal would act on.
func plain(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return s
	}
	return strconv.Quote(s)
}

// brief is plain, cut to fit a column.
func brief(s string) string {
	const width = 40
	if cut := fmt.Sprintf("%.*s", width, s); len(cut) < len(s) {
		return plain(cut) + "..."
	}
	return plain(s)
}

func count[N int | uint64](n N) string { return humanize.Comma(int64(n)) }

func countOf[N int | uint64](n N, noun string) string {
	return count(n) + " " + english.PluralWord(int(min(n, 2)), noun, "")
}

// printFields lines up names and values, leaving out the values that are empty.
func printFields(rows [][]string) error {
	return printTable(slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
}

// printTable lines up rows, leaving out the columns that are empty below the first.
func printTable(rows [][]string) error {
	used := make([]bool, len(rows[0]))
	for _, row := range rows[1:] {
		for i, cell := range row {
			used[i] = used[i] || cell != ""
		}
	}
	var padded strings.Builder
	table := tabwriter.NewWriter(&padded, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		var cells []string
		for i, cell := range row {
			if used[i] {
				cells = append(cells, cell)
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	out := bufio.NewWriter(os.Stdout)
	for row := range strings.Lines(padded.String()) {
		fmt.Fprintln(out, strings.TrimRight(row, " \n"))
	}
	return out.Flush()
}
