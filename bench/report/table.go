package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Markdown returns the figures, then the server's CPU per operation, as tables
// that also line up in a terminal.
func (r *Results) Markdown() string {
	if len(r.Rows) == 0 {
		return "Not measured yet.\n"
	}
	text := r.table(true, verdict)
	if cpu := r.table(false, func(_ *Row, s *Series) string {
		if len(s.CPU) == 0 {
			return ""
		}
		return Format(Median(s.CPU), Seconds)
	}); cpu != "" {
		text += "\nServer CPU per operation:\n\n" + cpu
	}
	return text + "\n" + Sources(r.Rows)
}

// Sources lists the commands, software and machines that these rows are from.
func Sources(rows []*Row) (text string) {
	rounds := map[string]int{}
	for _, row := range rows {
		rounds[row.Source] = max(rounds[row.Source], len(row.Series[0].Values))
	}
	for _, source := range slices.Sorted(maps.Keys(rounds)) {
		text += fmt.Sprintf("- %s of %s\n", english.Plural(rounds[source], "round", ""), source)
	}
	return text
}

// value is the median or, for a count of failures, the worst round.
func (row *Row) value(s *Series) float64 {
	if row.Absolute && row.Unit == Count {
		return slices.Max(s.Values)
	}
	return Median(s.Values)
}

// Figure returns a system's median and its spread, or nothing if it did not run. The row may be nil.
func (row *Row) Figure(system string) string {
	s := row.Of(system)
	if s == nil {
		return ""
	}
	cell := Format(row.value(s), row.Unit)
	if low, high := slices.Min(s.Values), slices.Max(s.Values); low != high && row.Unit != Count {
		cell += fmt.Sprintf(" ±%.0f%%", 50*(high-low)/row.value(s))
	}
	return cell
}

// Lead returns how many times better a system is than the reference peer, or nothing. The row may be nil.
func (row *Row) Lead(system string) string {
	if s := row.Of(system); s != nil {
		if reference, _ := row.Peers(); reference != nil {
			return formatRatio(row.Ratio(s, reference))
		}
	}
	return ""
}

func (row *Row) missed(s *Series) bool {
	switch reference, _ := row.Peers(); {
	case row.Least:
		return row.value(s) < row.Must
	case row.Absolute:
		return row.value(s) > row.Must
	default:
		return reference != nil && row.Ratio(s, reference) < row.Must
	}
}

// verdict returns a figure and, for timerd, how it compares with its peers and its target.
func verdict(row *Row, s *Series) string {
	cell, lead := row.Figure(s.System), row.Lead(s.System)
	if s.System == Ceiling {
		return strings.TrimSpace(cell + " " + lead)
	}
	if !Ours(s.System) {
		return cell
	}
	if lead != "" {
		cell += " **" + lead + "**"
	}
	if row.missed(s) {
		cell += " missed"
	}
	if reference, best := row.Peers(); best != reference {
		cell += fmt.Sprintf(" (%s %s)", formatRatio(row.Ratio(s, best)), best.System)
	}
	return cell
}

// formatRatio rounds down, so that a miss never reads as the target.
func formatRatio(ratio float64) string {
	return fmt.Sprintf("%.2fx", math.Floor(ratio*100+1e-9)/100)
}

// systems lists the peers, then timerd, then the ceiling.
func (r *Results) systems() []string {
	var peers, ours, ceiling []string
	for _, row := range r.Rows {
		for _, s := range row.Series {
			list := &peers
			if Ours(s.System) {
				list = &ours
			} else if s.System == Ceiling {
				list = &ceiling
			}
			if !slices.Contains(*list, s.System) {
				*list = append(*list, s.System)
			}
		}
	}
	return slices.Concat(peers, ours, ceiling)
}

// table has a column for each system. It leaves out empty rows and columns.
func (r *Results) table(aims bool, cell func(*Row, *Series) string) string {
	systems := r.systems()
	lines := [][]string{slices.Concat([]string{"Measure", "Case"}, systems, []string{"Must", "Goal"})}
	for _, row := range r.Rows {
		cells := make([]string, len(systems)+2)
		for _, s := range row.Series {
			cells[slices.Index(systems, s.System)] = cell(row, s)
		}
		if cmp.Or(cells...) == "" {
			continue
		}
		for i, aim := range []float64{row.Must, row.Goal} {
			switch {
			case !aims || aim == 0 && (i > 0 || !row.Absolute):
			case row.Least:
				cells[len(systems)+i] = "≥ " + Format(aim, row.Unit)
			case row.Absolute:
				cells[len(systems)+i] = "≤ " + Format(aim, row.Unit)
			default:
				cells[len(systems)+i] = Format(aim, Factor)
			}
		}
		lines = append(lines, append([]string{row.Name, row.Case}, cells...))
	}
	return Table(lines)
}

// Table lines up cells under the titles in its first line. It leaves out empty columns.
func Table(lines [][]string) string {
	if len(lines) == 1 {
		return ""
	}
	text := make([]string, len(lines)+1)
	for column, title := range lines[0] {
		width := 0
		for _, line := range lines[1:] {
			width = max(width, utf8.RuneCountInString(line[column]))
		}
		if width == 0 {
			continue
		}
		width = max(width, utf8.RuneCountInString(title))
		text[0] += fmt.Sprintf("| %-*s ", width, title)
		text[1] += "|" + strings.Repeat("-", width+2)
		for i, line := range lines[1:] {
			text[i+2] += fmt.Sprintf("| %-*s ", width, line[column])
		}
	}
	return strings.Join(text, "|\n") + "|\n"
}

// Format writes a value for people: counts in full, the rest to three figures.
func Format(v float64, unit Unit) string {
	if unit == Count {
		return humanize.Comma(int64(math.Round(v)))
	}
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64) // It was just formatted.
	if unit == Factor {
		return fmt.Sprintf("%gx", v)
	}
	if unit == Share {
		return fmt.Sprintf("%.3g%%", 100*v)
	}
	v, prefix := humanize.ComputeSI(v)
	return fmt.Sprintf(map[Unit]string{Rate: "%.3g%s/s", Seconds: "%.3g %ss", Bytes: "%.3g %sB"}[unit], v, prefix)
}

// Splice replaces what stands between a section's two markers in a page.
func Splice(page, section, text string) (string, error) {
	begin, end := "<!-- "+section+": written by the benchmark -->\n", "<!-- end of "+section+" -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, ok := strings.Cut(rest, end)
	if !ok {
		return "", fmt.Errorf("the page lacks %q followed by %q", begin, end)
	}
	return before + begin + "\n" + text + "\n" + end + after, nil
}

// Short writes a number of things as a heading would: 20k, 10M.
func Short(n int) string {
	v, prefix := humanize.ComputeSI(float64(n))
	return fmt.Sprintf("%.3g%s", v, prefix)
}
